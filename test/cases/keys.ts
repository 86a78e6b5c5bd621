import { once } from 'node:events';
import { request as post } from 'node:http';
import { expect, test } from '@jest/globals';
import { Controller, Post, UseGuards } from '@nestjs/common';
import { Idempotent } from 'nestjs-idempotency-keys';
import { startApp, type AppSetup } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import type { OpenShop } from '../support/shop.js';
import { raw } from './outcomes.js';

/** Signs in whoever the `x-user` header describes. */
const signIn = UseGuards({
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    Object.assign(request, JSON.parse(request.headers['x-request']));
    return true;
  },
});
const as = (request, headers = {}) => ({
  headers: { 'x-request': JSON.stringify(request), ...headers },
});

export function keyCases(open: OpenShop, setup: () => AppSetup) {
  const badKeys = [
    '',
    '   ',
    '""',
    '" "',
    ['a', 'b'],
    'a, b',
    'a,',
    'k'.repeat(256),
    '"a1',
    '"a" b',
  ];

  test.each([true, false])('bad keys get 400 and never run (required: %s)', async (required) => {
    const shop = await open({ route: { required } });
    for (const key of badKeys) {
      expect([key, await shop.pay({ key })]).toMatchObject([
        key,
        { status: 400, code: 'KEY_INVALID' },
      ]);
    }
    expect(shop.runs).toBe(0);
    expect((await shop.pay({ key: 'k'.repeat(255) })).status).toBe(200);
  });

  test('a request without a key is refused in the shape of every refusal', async () => {
    const shop = await open();
    expect((await shop.pay({ key: undefined })).json).toEqual({
      statusCode: 400,
      error: 'Bad Request',
      message: expect.stringContaining('Idempotency-Key'),
      code: 'IDEMPOTENCY_KEY_MISSING',
    });
    expect(shop.runs).toBe(0);
  });

  test('where no key is required, requests without one run and derive random keys', async () => {
    const shop = await open({
      route: { required: false },
      handler: ({ attempt }) => attempt.deriveKey('charge'),
    });
    const [first, second] = [
      await shop.pay({ key: undefined }),
      await shop.pay({ key: undefined }),
    ];
    expect(first.text).toHaveLength(36);
    expect(second.text).not.toBe(first.text);
    await shop.pay();
    expect((await shop.pay()).replayed).toBe(true);
    expect(shop.runs).toBe(3);
  });

  test('a key is the same quoted, bare, padded or sent twice', async () => {
    const shop = await open();
    await shop.pay({ key: '"a1"' });
    for (const key of ['a1', '  a1 ', ['a1', '"a1"']])
      expect((await shop.pay({ key })).replayed).toBe(true);
    await shop.pay({ key: String.raw`"a\"b"` });
    expect((await shop.pay({ key: 'a"b' })).replayed).toBe(true);
    expect(shop.runs).toBe(2);
  });

  test('the header option names the header in any letter case, with spaces around', async () => {
    const shop = await open({ options: { header: ' X-Request-KEY ' } });
    expect((await shop.pay()).json.message).toContain('X-Request-KEY');
    await shop.pay({ headers: { 'x-request-key': 'a' } });
    expect((await shop.pay({ key: 'other', headers: { 'X-REQUEST-KEY': 'a' } })).replayed).toBe(
      true,
    );
  });

  test('another body, query, path or method gets 422, while running and when done', async () => {
    const work = pausedWork();
    const shop = await open({ handler: work.run });
    const others = () =>
      Promise.all([
        shop.pay({ body: { amount: 99 } }),
        shop.pay({}, '/pay?tip=1'),
        shop.pay({}, '/refund'),
        shop.pay({ method: 'PUT' }),
      ]);
    const refused = Array.from({ length: 4 }, () => ({ status: 422, code: 'PAYLOAD_MISMATCH' }));
    const first = shop.pay();
    await work.started;
    expect(await others()).toMatchObject(refused);
    expect(await shop.pay()).toMatchObject({
      status: 409,
      code: 'IN_PROGRESS',
      headers: { 'retry-after': '1' },
    });
    work.end();
    await first;
    expect(await others()).toMatchObject(refused);
    expect(shop.runs).toBe(1);
  });

  test('key order, whitespace and the spelling of a number do not matter', async () => {
    const shop = await open();
    await shop.pay({ body: '{"a":1,"b":{"x":1,"y":2}}' }, '/pay?a=1&b=2');
    const retry = await shop.pay({ body: '{ "b":{"y":2,"x":1},\r\n "a":1.0 }' }, '/pay?b=2&a=%31');
    expect(retry).toMatchObject({ replayed: true, json: { charge: 1 } });
  });

  test('any difference in value matters', async () => {
    const shop = await open();
    const pairs = [
      ['[1,2]', '[2,1]'],
      ['{"a":1}', '{"a":"1"}'],
      ['{"a":null}', '{}'],
      ['{"toJSON":1}', '{"toJSON":2}'],
    ];
    for (const [index, [body, other]] of pairs.entries()) {
      await shop.pay({ key: `k${index}`, body });
      expect((await shop.pay({ key: `k${index}`, body: other })).status).toBe(422);
    }
    expect(shop.runs).toBe(pairs.length);
  });

  test('the fingerprint is taken before the handler changes the body', async () => {
    const shop = await open({ handler: ({ body }) => Object.assign(body, { at: Math.random() }) });
    const first = await shop.pay();
    expect(await shop.pay()).toMatchObject({ replayed: true, text: first.text });
  });

  test.each([
    ['user.id', (id) => ({ user: { id } })],
    ['user.sub', (sub) => ({ user: { sub: `auth|${sub}` } })],
    ['user.userId', (userId) => ({ user: { userId } })],
    ['user._id', (_id) => ({ user: { _id: { bytes: [_id] } } })],
    ['session.userId', (userId) => ({ session: { userId } })],
    ['user.tenantId', (tenantId) => ({ user: { id: 7, tenantId } })],
    ['a slash', (n) => ({ user: n ? { id: 'a/b' } : { id: 'b', tenantId: 'a' } })],
  ])('two callers who differ in %s each get their own reply', async (_name, caller) => {
    const shop = await open({ outer: [signIn] });
    const replies: unknown[] = [];
    for (const id of [0, 1, 0, 1]) replies.push((await shop.pay(as(caller(id)))).json.charge);
    expect(replies).toEqual([1, 2, 1, 2]);
  });

  test('a user whom middleware signed in counts too', async () => {
    const shop = await open({
      configure: (app) =>
        app.use((request, _response, next) => {
          request.user = { id: request.headers['x-id'] };
          next();
        }),
    });
    await shop.pay({ headers: { 'x-id': '1' } });
    expect((await shop.pay({ headers: { 'x-id': '2' } })).json).toEqual({ charge: 2 });
  });

  test('a user who retries with a refreshed token gets the replay', async () => {
    const shop = await open({ outer: [signIn] });
    await shop.pay(as({ user: { id: 1, iat: 1 } }, { authorization: 'Bearer old' }));
    const retry = await shop.pay(as({ user: { id: 1, iat: 2 } }, { authorization: 'Bearer new' }));
    expect(retry.replayed).toBe(true);
  });

  test.each([
    ['Authorization', (who) => as({}, { authorization: who })],
    ['X-API-Key', (who) => as({}, { 'x-api-key': who })],
    ['a user without an id', (who) => as({ user: { email: who } })],
    ['a user with an empty id', (who) => as({ user: { id: {}, email: who } })],
    ['Authorization behind an empty user', (who) => as({ user: {} }, { authorization: who })],
    ['the host name', (who) => as({ user: { id: 1 } }, { host: `${who}.example` })],
  ])('a caller who differs in %s gets 422, never the reply', async (_name, caller) => {
    const shop = await open({ outer: [signIn] });
    await shop.pay(caller('one'));
    expect((await shop.pay(caller('other'))).status).toBe(422);
    expect((await shop.pay(caller('one'))).replayed).toBe(true);
    expect(shop.runs).toBe(1);
  });

  test("a host's port, letter case and address do not matter", async () => {
    const shop = await open();
    await shop.pay({ headers: { host: 'shop.example:81' } });
    expect((await shop.pay({ headers: { host: 'SHOP.example.' } })).replayed).toBe(true);
    await shop.pay({ key: 'k2', headers: { host: '127.0.0.2:3000' } });
    expect((await shop.pay({ key: 'k2', headers: { host: '[::1]:3001' } })).replayed).toBe(true);
  });

  test('a scope function says whose key it is, and must say something', async () => {
    const scope = (context) => context.switchToHttp().getRequest().headers['x-account'];
    const shop = await open({ options: { scope } });
    const pay = (account, authorization) =>
      shop.pay({ headers: { 'x-account': account, authorization } });
    const replies = [await pay('a', 'old'), await pay('b', 'old'), await pay('a', 'new')];
    expect(replies.map((reply) => reply.json.charge)).toEqual([1, 2, 1]);
    expect([(await shop.pay()).status, (await pay('', 'old')).status, shop.runs]).toEqual([
      500, 500, 2,
    ]);
    expect(shop.logged.join()).toContain('scope function of Payments.pay returned undefined');
  });

  test('renaming the controller and the method changes nothing', async () => {
    @Controller()
    class Before {
      @Post('pay') @Idempotent() pay() {
        return 'first';
      }
    }
    @Controller()
    class After {
      @Post('pay') @Idempotent() charge() {
        return 'second';
      }
    }
    const shared = setup();
    await (await startApp({ ...shared, controllers: [Before] })).send('/pay', { key: 'k' });
    const retry = await (
      await startApp({ ...shared, controllers: [After] })
    ).send('/pay', { key: 'k' });
    expect(retry).toMatchObject({ status: 201, text: 'first', replayed: true });
  });

  test('a TTL of 30 days, longer than a timer can wait, still replays', async () => {
    const shop = await open({ options: { ttlMs: 30 * 24 * 3_600_000 } });
    await shop.pay();
    expect((await shop.pay()).replayed).toBe(true);
  });

  test('JSON is refused past 200 levels, with the limit named', async () => {
    const shop = await open();
    const nested = (levels) => ({
      key: `k${levels}`,
      body: '['.repeat(levels) + ']'.repeat(levels),
    });
    for (const levels of [10_000, 201]) {
      const refusal = await shop.pay(nested(levels));
      expect(refusal).toMatchObject({ status: 400, code: 'PAYLOAD_UNSUPPORTED' });
      expect(refusal.json.message).toContain('200 levels');
    }
    expect(shop.runs).toBe(0);
    expect((await shop.pay(nested(200))).status).toBe(200);
  });

  const passXmlUnread = (app) =>
    app
      .getHttpAdapter()
      .getInstance()
      .addContentTypeParser?.('text/xml', (_request, _body, done) => done(null));
  const xml = { body: '<pay/>', headers: { 'content-type': 'text/xml' } };

  test('a body that no parser read gets 415, and no body at all is fine', async () => {
    const shop = await open({ configure: passXmlUnread });
    expect(await shop.pay(xml)).toMatchObject({ status: 415, code: 'PAYLOAD_UNSUPPORTED' });
    const chunked = { ...xml, headers: { ...xml.headers, 'transfer-encoding': 'chunked' } };
    expect(await shop.pay(chunked)).toMatchObject({ status: 415, code: 'PAYLOAD_UNSUPPORTED' });
    expect(shop.runs).toBe(0);
    expect((await shop.pay({ body: undefined })).status).toBe(200);
    expect((await shop.pay({ body: undefined })).replayed).toBe(true);
  });

  test.each([
    ['has arrived whole', (message) => eventually(() => expect(message.complete).toBe(true))],
    ['a guard has used up', (message) => message.toArray()],
  ])('a chunked body that %s gets 415, unless it is empty', async (_name, wait) => {
    const canActivate = async (context) => {
      await wait(raw(context.getArgByIndex(0)));
      return true;
    };
    const shop = await open({ configure: passXmlUnread, outer: [UseGuards({ canActivate })] });
    const headers = { ...xml.headers, 'transfer-encoding': 'chunked' };
    expect((await shop.pay({ ...xml, headers })).status).toBe(415);
    expect((await shop.pay({ body: '', headers })).status).toBe(200);
  });

  test('a chunked body that is still on its way gets 415', async () => {
    const shop = await open({ configure: passXmlUnread });
    const headers = { ...xml.headers, 'idempotency-key': 'k', 'transfer-encoding': 'chunked' };
    const sent = post(`${shop.url}/pay`, { method: 'POST', headers, agent: false });
    sent.flushHeaders();
    const [{ statusCode }] = await once(sent, 'response');
    sent.destroy();
    expect([statusCode, shop.runs]).toEqual([415, 0]);
  });

  test('a body that middleware only made up does not stand for the one that was sent', async () => {
    const makeUp = UseGuards({
      async canActivate(context) {
        // By then, a short body has arrived whole.
        await new Promise(setImmediate);
        return (context.getArgs()[0].body ??= { tenant: 1 });
      },
    });
    const shop = await open({ configure: passXmlUnread, outer: [makeUp] });
    expect((await shop.pay(xml)).status).toBe(415);
    expect((await shop.pay({ ...xml, body: 'x'.repeat(200_000) })).status).toBe(415);
    expect((await shop.pay({ body: undefined })).status).toBe(200);
  });

  test('a payload function that finds nothing does not make all bodies equal', async () => {
    const payload = (context) => context.getArgs()[0].rawBody;
    const shop = await open({ configure: passXmlUnread, route: { payload } });
    expect((await shop.pay(xml)).status).toBe(415);
    expect([
      await shop.pay(),
      await shop.pay(),
      await shop.pay({ body: { amount: 99 } }),
    ]).toMatchObject([{ status: 200 }, { replayed: true }, { status: 422 }]);
  });

  test('a key function that rejects is blamed on the route, not on the client', async () => {
    const shop = await open({ route: { key: () => Promise.reject(new Error('No vault.')) } });
    expect([(await shop.pay()).status, shop.runs]).toEqual([500, 0]);
    expect(shop.logged.join()).toContain('No vault.');
  });

  test('with a payload option the route may read its own body', async () => {
    const payload = async (context) => context.switchToHttp().getRequest().headers.digest;
    const shop = await open({ configure: passXmlUnread, route: { payload } });
    const pay = (digest) => shop.pay({ ...xml, headers: { ...xml.headers, digest } });
    expect([await pay('a'), await pay('a'), await pay('b')]).toMatchObject([
      { status: 200 },
      { replayed: true },
      { status: 422 },
    ]);
  });
}
