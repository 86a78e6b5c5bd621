import fastifyCookie from '@fastify/cookie';
import fastifySession from '@fastify/session';
import { describe, expect, test } from '@jest/globals';
import { Res } from '@nestjs/common';
import cookieParser from 'cookie-parser';
import expressSession from 'express-session';
import type { Platform } from '../support/app.js';
import type { Answer } from '../support/client.js';
import { withSession } from '../support/interceptors.js';
import type { OpenShop, ShopSetup } from '../support/shop.js';
import { listed, RECORD } from './placements.js';

const secret = 'a secret of no less than 32 characters';

/** The cookies that an answer sets, as `name=value`. */
const cookiesOf = ({ headers }: Answer) =>
  (headers['set-cookie'] ?? []).map((line) => line.split(';')[0]!);

export function cookieCases(open: OpenShop, platform: Platform) {
  const addCookies = (app) =>
    platform === 'express' ? app.use(cookieParser(secret)) : app.register(fastifyCookie);

  async function addSessions(app) {
    await addCookies(app);
    if (platform === 'express')
      app.use(expressSession({ secret, resave: false, saveUninitialized: true }));
    else await app.register(fastifySession, { secret, cookie: { secure: false } });
  }

  /** A shop with real sessions. A request without a key only fills its session. */
  async function openWithSessions(checkOut: (request: any) => unknown = () => undefined) {
    let charges = 0;
    const shop = await open({
      configure: addSessions,
      route: { required: false },
      handler: async ({ request, body }) => {
        if (body.visit) return void Object.assign(request.session, body.visit);
        const charge = ++charges;
        await checkOut(request);
        return { charge };
      },
    });
    return {
      service: shop.service,
      charges: () => charges,
      visit: async (visit: object) =>
        cookiesOf(await shop.pay({ key: undefined, body: { visit } })).join('; '),
      payWith: (cookie?: string) => shop.pay({ headers: cookie ? { cookie } : {} }),
    };
  }

  describe('with real sessions', () => {
    test.each<[string, object, object]>([
      ['two guests with equal carts', { cart: ['tea'] }, { cart: ['tea'] }],
      ['two users under session.user', { user: { id: 1 } }, { user: { id: 2 } }],
    ])('%s are kept apart', async (_name, first, second) => {
      const { visit, payWith } = await openWithSessions();
      const [ann, bob] = [await visit(first), await visit(second)];
      expect([
        await payWith(ann),
        await payWith(bob),
        await payWith(),
        await payWith(ann),
      ]).toMatchObject([
        { json: { charge: 1 } },
        { code: 'CALLER_MISMATCH' },
        { code: 'CALLER_MISMATCH' },
        { replayed: true },
      ]);
    });

    test.each([
      ['analytics, load-balancer and CSRF cookies', ['_ga', 'AWSALB', 'XSRF-TOKEN']],
      ['any other cookie', ['theme']],
    ])('a guest whose cart was emptied is replayed, with changes to %s', async (_name, names) => {
      const { visit, payWith } = await openWithSessions(({ session }) => (session.cart = []));
      const guest = await visit({ cart: ['tea'] });
      const withOthers = (value) => [guest, ...names.map((name) => `${name}=${value}`)].join('; ');
      await payWith(withOthers(1));
      expect(await payWith(withOthers(2))).toMatchObject({ replayed: true, json: { charge: 1 } });
    });

    test('a guest whose checkout leaves their address in the session is replayed', async () => {
      const { visit, payWith } = await openWithSessions(({ session }) => (session.email = 'ann'));
      const guest = await visit({ cart: ['tea'] });
      await payWith(guest);
      expect(await payWith(guest)).toMatchObject({ replayed: true, json: { charge: 1 } });
    });

    test('a new visitor is replayed, whether or not their session cookie arrived', async () => {
      const { payWith } = await openWithSessions(({ session }) => (session.paid = true));
      const [cookie] = cookiesOf(await payWith());
      expect(cookie).toBeDefined();
      expect([await payWith(), await payWith(cookie)]).toMatchObject([
        { replayed: true },
        { replayed: true },
      ]);
    });

    test('a user is replayed on a second device', async () => {
      const { visit, payWith } = await openWithSessions();
      await payWith(await visit({ userId: 7 }));
      expect((await payWith(await visit({ userId: 7 }))).replayed).toBe(true);
    });

    const regenerate = (request) => new Promise((done) => request.session.regenerate(done));

    describe.each<[string, (request: any) => unknown]>([
      ['session.userId', ({ session }) => (session.userId = 7)],
      ['session.user', ({ session }) => (session.user = { id: 7 })],
      ['a new session', (request) => regenerate(request).then(() => (request.session.userId = 7))],
    ])('a checkout that signs its guest in with %s', (_name, signIn) => {
      test('is replayed to them, and to no other guest', async () => {
        const { visit, payWith, charges } = await openWithSessions(signIn);
        const [guest, stranger] = [await visit({ cart: [1] }), await visit({ cart: [1] })];
        const [cookie = guest] = cookiesOf(await payWith(guest));
        expect([await payWith(cookie), await payWith(stranger)]).toMatchObject([
          { replayed: true, json: { charge: 1 } },
          { code: 'CALLER_MISMATCH' },
        ]);
        await payWith(guest);
        expect(charges()).toBe(1);
      });

      test('and then fails is unknown until an operator settles it', async () => {
        const shop = await openWithSessions(async (request) => {
          await signIn(request);
          throw new Error('The provider hung up.');
        });
        const guest = await shop.visit({ cart: [1] });
        const [cookie = guest] = cookiesOf(await shop.payWith(guest));
        expect((await shop.payWith(cookie)).code).toBe('OUTCOME_UNKNOWN');
        const records = await listed(shop);
        expect(records).toHaveLength(1);
        await shop.service.resolve(records[0], { status: 201, body: 'paid' });
        expect([(await shop.payWith(cookie)).text, shop.charges()]).toEqual(['paid', 1]);
      });
    });
  });

  describe('the record of a handler that signs its session in and then fails', () => {
    const SCOPES = ['', '7'];

    async function openAfterFailure(route = {}) {
      const session: { userId?: string } = {};
      const shop = await open({
        route,
        configure: withSession(session),
        handler: ({ run }) => {
          session.userId = '7';
          return run === 1 ? Promise.reject(new Error('The provider hung up.')) : `run ${run}`;
        },
      });
      await shop.pay();
      return Object.assign(shop, {
        payUnder: (scope: string) => ((session.userId = scope || undefined), shop.pay()),
        inspect: (scope: string) => shop.service.inspect({ ...RECORD, scope }),
      });
    }

    test('is unknown under both scopes, also after ttlMs, and is listed once', async () => {
      const shop = await openAfterFailure({ ttlMs: 1 });
      for (const scope of SCOPES) {
        expect((await shop.inspect(scope))?.state).toBe('unknown');
        expect((await shop.payUnder(scope)).code).toBe('OUTCOME_UNKNOWN');
      }
      expect([(await listed(shop)).length, shop.runs]).toEqual([1, 1]);
    });

    test.each(SCOPES)('is settled for both by one resolve() under the scope %j', async (under) => {
      const shop = await openAfterFailure();
      await shop.service.resolve((await shop.inspect(under))!, { status: 201, body: 'paid' });
      for (const scope of SCOPES)
        expect(await shop.payUnder(scope)).toMatchObject({ replayed: true, text: 'paid' });
      expect([await listed(shop), shop.runs]).toEqual([[], 1]);
    });

    test.each(SCOPES)('runs once more when it is freed and retried under %j', async (scope) => {
      const shop = await openAfterFailure();
      await shop.service.resolve((await listed(shop))[0], { free: true });
      expect([await shop.payUnder(scope), await shop.payUnder('7')]).toMatchObject([
        { replayed: false, text: 'run 2' },
        { replayed: true, text: 'run 2' },
      ]);
    });

    test('is finished for both by a retry that takes it over', async () => {
      const shop = await openAfterFailure({ onUnknown: 'rerun' });
      expect([await shop.payUnder('7'), await shop.payUnder('')]).toMatchObject([
        { replayed: false, text: 'run 2' },
        { replayed: true, text: 'run 2' },
      ]);
      expect(await listed(shop)).toEqual([]);
    });
  });

  describe('replayCookies', () => {
    const openSetting = (setup: ShopSetup) =>
      open({
        configure: addCookies,
        response: Res({ passthrough: true }),
        handler: ({ response, run }) => {
          for (const name of ['order', 'order_token', 'login'])
            response.cookie(name, `${name}${run}`, { path: '/', httpOnly: true });
          return { charge: run };
        },
        ...setup,
      });

    test.each<[string, ShopSetup, string[]]>([
      ['nowhere', {}, []],
      ['on the route', { route: { replayCookies: ['order'] } }, ['order=order1']],
      [
        'on the module',
        { options: { replayCookies: ['order', 'login', 'absent'] } },
        ['order=order1', 'login=login1'],
      ],
      [
        'on both',
        { options: { replayCookies: ['login'] }, route: { replayCookies: ['order'] } },
        ['order=order1'],
      ],
    ])('given %s replays the cookies that it names, and no others', async (_name, setup, kept) => {
      const shop = await openSetting(setup);
      const [first, retry] = [await shop.pay(), await shop.pay()];
      expect(cookiesOf(first)).toEqual([
        'order=order1',
        'order_token=order_token1',
        'login=login1',
      ]);
      expect([retry.replayed, cookiesOf(retry)]).toEqual([true, kept]);
      expect(first.headers['set-cookie']).toEqual(
        expect.arrayContaining(retry.headers['set-cookie'] ?? []),
      );
      expect(JSON.stringify(await shop.service.inspect(RECORD))).not.toContain('order_token');
    });

    test('leaves a retry the cookies that middleware sets for it', async () => {
      let requests = 0;
      const shop = await openSetting({
        route: { replayCookies: ['order', 'visit'] },
        configure: async (app) => {
          await addCookies(app);
          if (platform === 'express')
            app.use((_request, response, next) => (response.cookie('visit', ++requests), next()));
          else
            app
              .getHttpAdapter()
              .getInstance()
              .addHook('onRequest', async (_request, reply) => {
                reply.header('set-cookie', `visit=${++requests}`);
              });
        },
      });
      await shop.pay();
      expect(cookiesOf(await shop.pay()).sort()).toEqual(['order=order1', 'visit=2']);
    });

    test.each(['order', [1], true])('refuses %j at start-up', (replayCookies: any) =>
      expect(open({ options: { replayCookies } })).rejects.toThrow(/replayCookies must be/),
    );
  });
}
