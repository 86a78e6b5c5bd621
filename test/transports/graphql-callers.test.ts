import { describe, expect, it } from '@jest/globals';
import { Mutation, Resolver } from '@nestjs/graphql';
import { createClient } from 'graphql-ws';
import { Idempotent } from 'nestjs-idempotency-keys';
import WebSocket from 'ws';
import { authenticating } from './enhancing.js';
import { ORDER, shopOn } from './payments.js';
import { DRIVERS, graphqlWire, startGraphql } from './wires.js';

const typeDefs = 'type Query { ping: Int } type Mutation { pay(idempotencyKey: String): Int }';

function startPayments(driver: (typeof DRIVERS)[number], options = {}) {
  let runs = 0;
  @Resolver()
  class Payments {
    @Mutation('pay') @Idempotent() pay() {
      return ++runs;
    }
  }
  return startGraphql(driver, { typeDefs, ...options }, { providers: [Payments] });
}

describe.each(DRIVERS)('a mutation on %s', (driver) => {
  const shop = shopOn(graphqlWire(driver));

  async function start() {
    const { ask } = await startPayments(driver);
    return async (headers: object, key = 'k') => {
      const { data, errors } = await ask('mutation { pay }', key, headers);
      return errors?.[0].extensions ?? data.pay;
    };
  }

  it.each<[string, (name: string) => object]>([
    ['a session cookie', (name) => ({ cookie: `sid=${name}` })],
    ['X-Auth-Token', (name) => ({ 'x-auth-token': name })],
    ['X-Consumer-Id', (name) => ({ 'x-consumer-id': name })],
    ['the cookie ph_session', (name) => ({ cookie: `ph_session=${name}` })],
    ['X-Account', (name) => ({ authorization: 'Bearer platform', 'x-account': name })],
  ])('keeps apart callers who differ in %s', async (_name, as) => {
    const pay = await start();
    expect([await pay(as('ann')), await pay(as('bob')), await pay(as('ann'))]).toEqual([
      1,
      { code: 'IDEMPOTENCY_CALLER_MISMATCH', status: 422 },
      1,
    ]);
  });

  it('is replayed to a guest whose analytics, load-balancer and CSRF cookies changed', async () => {
    const pay = await start();
    const guestAt = (n) => ({ cookie: `sid=ann; _ga=${n}; AWSALB=${n}; XSRF-TOKEN=${n}` });
    expect([await pay(guestAt(1)), await pay(guestAt(2))]).toEqual([1, 1]);
  });

  it('is replayed to a guest whose cart it emptied', async () => {
    const session = { id: 's1', cart: ['book'] };
    const { pay } = await shop(
      (_, id) => ((session.cart = []), { id }),
      authenticating(() => ({ session })),
    );
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([
      { value: { id: 1 } },
      { value: { id: 1 } },
    ]);
  });

  it('that signs its session in and throws is unknown to the user, until it is resolved', async () => {
    const session: { userId?: number } = {};
    const signInAndFail = () => {
      session.userId = 7;
      throw new Error('The provider hung up.');
    };
    const { pay, runs, service } = await shop(
      signInAndFail,
      authenticating(() => ({ session })),
    );
    await pay(ORDER);
    expect((await pay(ORDER)).code).toBe('OUTCOME_UNKNOWN');
    const { records } = await service.listUnknown();
    expect(records).toMatchObject([{ scope: '' }]);
    await service.resolve(records[0]!, { value: { id: 9 } });
    expect([await pay(ORDER), runs()]).toEqual([{ value: { id: 9 } }, 1]);
  });

  it('takes a quoted key without its parameters', async () => {
    const pay = await start();
    expect([await pay({}, '"a1";v=1'), await pay({}, 'a1')]).toEqual([1, 1]);
  });
});

it.each([
  ['Apollo', { subscriptions: { 'graphql-ws': true } }],
  ['Mercurius', { subscription: { fullWsTransport: true } }],
] as const)(
  'a mutation on %s keeps apart WebSockets with other connectionParams',
  async (driver, options) => {
    const { url } = await startPayments(driver, options);
    async function payAs(token: string) {
      const client = createClient({
        url: `${url.replace('http', 'ws')}/graphql`,
        webSocketImpl: WebSocket,
        connectionParams: { token },
      });
      const query = 'mutation { pay(idempotencyKey: "k") }';
      const { data, errors } = (await client.iterate({ query }).next()).value;
      await client.dispose();
      return errors?.[0].extensions.code ?? data.pay;
    }
    expect([await payAs('ann'), await payAs('bob'), await payAs('ann')]).toEqual([
      1,
      'IDEMPOTENCY_CALLER_MISMATCH',
      1,
    ]);
  },
);
