import { METHODS } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import * as common from '@nestjs/common';
import {
  Controller,
  ForbiddenException,
  NotFoundException,
  Post,
  Version,
  VersioningType,
} from '@nestjs/common';
import { Idempotent, type IdempotentOptions } from 'nestjs-idempotency-keys';
import { startApp, type AppSetup } from '../support/app.js';
import type { OpenShop, ShopSetup } from '../support/shop.js';
import { failing } from './outcomes.js';
import { guarding, listed, RECORD, requestOf } from './placements.js';

export function requestCases(open: OpenShop, newApp: () => AppSetup) {
  describe.each<[string, object, (version: string) => Record<string, string>]>([
    [
      'a header',
      { type: VersioningType.HEADER, header: 'X-Api-Version' },
      (version) => ({ 'x-api-version': version }),
    ],
    [
      'the media type',
      { type: VersioningType.MEDIA_TYPE, key: 'v=' },
      (version) => ({ accept: `application/json;v=${version}` }),
    ],
    [
      "the app's own function",
      { type: VersioningType.CUSTOM, extractor: ({ headers }) => headers['x-release'] ?? '' },
      (version) => ({ 'x-release': version }),
    ],
  ])('an API version that is picked by %s', (_name, versioning, asking) => {
    test.each(['two-methods', 'two-controllers', 'one-method'])(
      'is part of the payload on a route with %s',
      async (path) => {
        let runs = 0;
        @Controller()
        @Idempotent()
        class Payments {
          @Post('two-methods') @Version('1') old() {
            return ++runs;
          }
          @Post('two-methods') @Version('2') current() {
            return ++runs;
          }
          @Post('one-method') @Version(['1', '2']) both() {
            return ++runs;
          }
        }
        const controllerOf = (version: string) => {
          @Controller({ path: 'two-controllers', version })
          class Versioned {
            @Post() @Idempotent() pay() {
              return ++runs;
            }
          }
          return Versioned;
        };
        const { send } = await startApp({
          ...newApp(),
          controllers: [Payments, controllerOf('1'), controllerOf('2')],
          configure: (app) => app.enableVersioning(versioning),
        });
        const pay = (version) => send(`/${path}`, { key: 'k1', headers: asking(version) });
        expect([await pay('1'), await pay('2'), await pay('1'), runs]).toMatchObject([
          { status: 201 },
          { status: 422, code: 'PAYLOAD_MISMATCH' },
          { replayed: true },
          1,
        ]);
      },
    );
  });

  test('a replay names the language of its stored body, not the one that the retry asks for', async () => {
    const shop = await open({
      configure: (app) =>
        app.use((request, response, next) => {
          response.setHeader('Content-Language', request.headers['accept-language']);
          next();
        }),
      handler: ({ request }) => ({ de: 'Bezahlt', fr: 'Payé' })[request.headers['accept-language']],
    });
    await shop.pay({ headers: { 'accept-language': 'de' } });
    expect(await shop.pay({ headers: { 'accept-language': 'fr' } })).toMatchObject({
      replayed: true,
      text: 'Bezahlt',
      headers: { 'content-language': 'de' },
    });
  });

  describe('with rawBody', () => {
    test.each([
      ['{"n":9007199254740993}', '{"n":9007199254740992}'],
      ['{"n":9007199254740992}', '{"n":9007199254740993}'],
      ['{"to":[{"id":-1234567890123456789}]}', '{"to":[{"id":-1234567890123456788}]}'],
      ['{"n":0.10000000000000000001}', '{"n":0.1}'],
      ['{"n":1e400}', '{"n":2e400}'],
      [
        '{"from":9007199254740993,"to":9007199254740992}',
        '{"to":9007199254740993,"from":9007199254740992}',
      ],
    ])('%s is not %s, although both parse alike', async (body, other) => {
      const shop = await open({ rawBody: true });
      await shop.pay({ body });
      expect([await shop.pay({ body: other }), await shop.pay({ body })]).toMatchObject([
        { code: 'PAYLOAD_MISMATCH' },
        { replayed: true },
      ]);
    });

    test.each([
      ['{"a":1,"b":4.5}', '{ "b": 4.5, "a": 1 }'],
      ['{"a":1,"id":"9007199254740993"}', '{ "id": "9007199254740993", "a": 1 }'],
      ['{"a":1,"n":9007199254740993}', '{ "n": 9007199254740993, "a": 1 }'],
    ])('%s is still %s', async (body, other) => {
      const shop = await open({ rawBody: true });
      await shop.pay({ body });
      expect((await shop.pay({ body: other })).replayed).toBe(true);
    });
  });

  test.each([
    ['"a1";v=1', 'a1'],
    ['"a1";v=1;fresh', 'a1'],
    ['"a1"; note="x;y"', 'a1'],
    ['"a1;v=1"', 'a1;v=1'],
    ['a1;v=1', 'a1;v=1'],
  ])('the header %s carries the key %s', async (header, key) => {
    const shop = await open({ handler: ({ attempt }) => attempt.key });
    expect((await shop.pay({ key: header })).text).toBe(key);
    expect((await shop.pay({ key: `"${key}"` })).replayed).toBe(true);
  });

  // QUERY needs a recent Nest and Node.
  const reads = Object.entries({
    SEARCH: common.Search,
    QUERY: (common as any).QueryMethod,
  }).filter(([method, Route]) => Route && METHODS.includes(method));

  test.each(reads)('a %s route in a decorated class needs no key', async (method, Route) => {
    let runs = 0;
    @Controller()
    @Idempotent()
    class Orders {
      @Route('find') find() {
        return { run: ++runs };
      }
      @common.All('any') any() {
        return { run: ++runs };
      }
    }
    const { send } = await startApp({ ...newApp(), controllers: [Orders] });
    const find = async (path, key?) => (await send(path, { method, key, body: { q: 1 } })).json;
    expect([
      await find('/find'),
      await find('/find', 'k1'),
      await find('/find', 'k1'),
      await find('/any'),
    ]).toEqual([{ run: 1 }, { run: 2 }, { run: 3 }, { run: 4 }]);
  });

  test('a webhook that came before its order, and got 404, runs when it comes again', async () => {
    const orders = new Map<string, number>();
    const shop = await open({
      route: {
        scope: () => 'card-provider',
        key: (context) => requestOf(context).body.id,
        payload: () => null,
        allowRetry: (error) => error instanceof NotFoundException,
      },
      handler: ({ body }) => {
        if (!orders.has(body.order)) throw new NotFoundException();
        orders.set(body.order, orders.get(body.order)! + 1);
      },
    });
    const deliver = () => shop.pay({ key: undefined, body: { id: 'e1', order: 'o1' } });
    expect((await deliver()).status).toBe(404);
    orders.set('o1', 0);
    expect([await deliver(), await deliver(), orders.get('o1')]).toMatchObject([
      { status: 200, replayed: false },
      { status: 200, replayed: true },
      1,
    ]);
  });

  describe.each<[string, (options: IdempotentOptions) => ShopSetup]>([
    ['the route', (route) => ({ route })],
    ['the module', (options) => ({ options })],
  ])('async functions on %s', (_name, given) => {
    const later = (read) => (context) => nextTurn().then(() => read(requestOf(context)));

    test('give the key, the scope and the payload from what guards have left', async () => {
      const shop = await open({
        ...given({
          key: later(({ verified }) => verified.id),
          scope: later(({ verified }) => verified.shop),
          payload: later(({ verified }) => verified.amount),
        }),
        outer: [guarding((request) => (request.verified = request.body))],
      });
      const pay = (changes = {}) =>
        shop.pay({ key: undefined, body: { id: 'e1', shop: 'a', amount: 45, ...changes } });
      expect([
        await pay(),
        await pay({ delivery: 2 }),
        await pay({ amount: 99 }),
        await pay({ shop: 'b' }),
        await pay({ id: 'e2' }),
        await pay({ id: undefined }),
      ]).toMatchObject([
        { json: { charge: 1 } },
        { json: { charge: 1 }, replayed: true },
        { code: 'PAYLOAD_MISMATCH' },
        { json: { charge: 2 } },
        { json: { charge: 3 } },
        { code: 'KEY_MISSING' },
      ]);
      expect(await shop.service.inspect({ kind: 'http', scope: 'a', key: 'e1' })).toBeDefined();
    });

    test.each(['key', 'scope', 'payload'])('fail the call when %s rejects', async (name) => {
      const shop = await open(given({ [name]: failing(new ForbiddenException()) }));
      expect([(await shop.pay()).status, shop.runs]).toEqual([403, 0]);
      expect([await shop.service.inspect(RECORD), await listed(shop)]).toEqual([undefined, []]);
    });

    test('fail the call when scope resolves to nothing', async () => {
      const shop = await open(given({ scope: async () => undefined }));
      expect([(await shop.pay()).status, shop.runs]).toEqual([500, 0]);
      expect(shop.logged.join()).toMatch(/scope function .* undefined/);
    });
  });

  test("a route's key and payload functions go before the module's", async () => {
    const shop = await open({
      options: { key: async () => 'module', payload: async () => null },
      route: { key: async () => 'route', payload: async (context) => requestOf(context).body },
      handler: ({ attempt }) => attempt.key,
    });
    expect([await shop.pay(), await shop.pay({ body: { amount: 99 } })]).toMatchObject([
      { text: 'route' },
      { code: 'PAYLOAD_MISMATCH' },
    ]);
  });
}
