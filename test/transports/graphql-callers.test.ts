import { describe, expect, it } from '@jest/globals';
import { Mutation, Resolver } from '@nestjs/graphql';
import { Idempotent } from 'nestjs-idempotency-keys';
import { DRIVERS, startGraphql } from './wires.js';

const typeDefs = 'type Query { ping: Int } type Mutation { pay: Int }';

describe.each(DRIVERS)('a mutation on %s', (driver) => {
  async function start() {
    let runs = 0;
    @Resolver()
    class Payments {
      @Mutation('pay') @Idempotent() pay() {
        return ++runs;
      }
    }
    const { ask } = await startGraphql(driver, { typeDefs }, { providers: [Payments] });
    return async (headers: object, key = 'k') => {
      const { data, errors } = await ask('mutation { pay }', key, headers);
      return errors?.[0].extensions ?? data.pay;
    };
  }

  it.each<[string, (name: string) => object]>([
    ['a session cookie', (name) => ({ cookie: `sid=${name}` })],
    ['X-Auth-Token', (name) => ({ 'x-auth-token': name })],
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

  it('takes a quoted key without its parameters', async () => {
    const pay = await start();
    expect([await pay({}, '"a1";v=1'), await pay({}, 'a1')]).toEqual([1, 1]);
  });
});
