import { expect, test } from '@jest/globals';
import { UseGuards } from '@nestjs/common';
import { defaultCaller } from '../../src/nest/caller.js';
import { startShop } from '../support/shop.js';

/** As MongoDB's: it prints itself, and has no keys. */
class ObjectId {
  #hex: string;
  constructor(hex: string) {
    this.#hex = hex;
  }
  toString() {
    return this.#hex;
  }
}

async function shopFor(route = {}) {
  let user: unknown;
  const signIn = UseGuards({
    canActivate: (context) => ((context.getArgs()[0].user = user), true),
  });
  const shop = await startShop({ outer: [signIn], route });
  const scopes: string[] = [];
  shop.service.on('ran', ({ scope }) => scopes.push(scope));
  return { scopes, payAs: (who: unknown, sent?) => ((user = who), shop.pay(sent)) };
}

// Scopes are part of a record's id, and so stored format.
test.each<[unknown, string]>([
  [{ _id: new ObjectId('65f1') }, '65f1'],
  [{ id: Buffer.from([255, 0]) }, 'ff00'],
  [{ id: 42n }, '42'],
  [{ id: null, sub: 'a/b%' }, 'a%2Fb%25'],
  [{ id: 'b', tenantId: 'a' }, 'a/b'],
  [{ name: 'no id' }, ''],
])('the user %p has the scope %p', async (user, scope) => {
  const { scopes, payAs } = await shopFor();
  await payAs(user);
  expect(scopes).toEqual([scope]);
});

test.each<[unknown, unknown]>([
  [{ id: { shard: 1, row: 2 } }, { id: { shard: 2, row: 1 } }],
  [{ id: [1, 2] }, { id: ['1,2'] }],
  [
    { id: Object.assign(Object.create(null), { row: 1 }) },
    { id: Object.assign(Object.create(null), { row: 2 }) },
  ],
  [7, 8],
])("%p and %p never get each other's reply", async (one, other) => {
  const { payAs } = await shopFor();
  await payAs(one);
  expect([(await payAs(other)).replayed, (await payAs(one)).replayed]).toEqual([false, true]);
});

test.each([true, {}])('a user of %p names nobody, so the credentials count', async (user) => {
  const { payAs } = await shopFor();
  await payAs(user, { headers: { authorization: 'one' } });
  expect((await payAs(user, { headers: { authorization: 'other' } })).status).toBe(422);
});

test('a user that has no id and is not plain data is an error', async () => {
  const { payAs, scopes } = await shopFor();
  expect([(await payAs({ can: () => true })).status, scopes]).toEqual([500, []]);
});

test('a blank scope is an error', async () => {
  const { payAs, scopes } = await shopFor({ scope: () => ' ' });
  expect([(await payAs({ id: 1 })).status, scopes]).toEqual([500, []]);
});

test.each<[string, object | undefined, (id: string) => object]>([
  ['res.locals.user', undefined, (id) => ({ user: { id } })],
  ['res.locals.tenantId of one user id', { id: 1 }, (tenantId) => ({ tenantId })],
])('on Express, %s keeps callers apart', async (_name, user, localsOf) => {
  const names = ['ann', 'bob', 'ann'];
  const { pay } = await startShop({
    platform: 'express',
    configure: (app) =>
      app.use((request, response, next) => {
        request.user = user;
        Object.assign(response.locals, localsOf(names.shift()!));
        next();
      }),
  });
  expect([await pay(), await pay(), await pay()]).toMatchObject([
    { status: 200 },
    { code: 'CALLER_MISMATCH' },
    { replayed: true },
  ]);
});

test('a tenant counts after a request that had as many fields, and none that named one', () => {
  const digestOf = (request) =>
    defaultCaller({ user: undefined, headers: {}, holders: [request] }, 'Idempotency-Key').digest;
  const requests = [{ trace: 1 }, { tenantId: 1 }, { tenantId: 2 }, { trace: 2 }];
  const [none, one, two, noneAgain] = requests.map(digestOf);
  expect([none, noneAgain]).toEqual([undefined, undefined]);
  expect(new Set([none, one, two]).size).toBe(3);
});
