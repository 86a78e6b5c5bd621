import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { UseInterceptors } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { IdempotencyInterceptor, Idempotent } from 'nestjs-idempotency-keys';
import { of } from 'rxjs';
import { auditor, before } from '../support/app-enhancers.js';
import { pausedWork } from '../support/latch.js';
import { answeringFilter, authenticating, holderOf, PLACEMENTS } from './enhancing.js';
import { globally, ORDER, recordOn, shopOn } from './payments.js';
import type { Wire } from './wires.js';

const PAID = { value: { id: 1 } };

export function claimOrderSuite(wire: Wire) {
  const shop = shopOn(wire);
  const inputOf = (context) => context.getArgByIndex(wire.kind === 'graphql' ? 1 : 0);

  describe.each(PLACEMENTS)('%s', (_name, place) => {
    it('runs for neither a replay nor a refusal', async () => {
      const audit = auditor();
      const { pay } = await shop(undefined, place(audit));
      expect([await pay(ORDER), await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID, PAID]);
      expect((await pay({ ...ORDER, amount: 99 })).code).toBe('PAYLOAD_MISMATCH');
      expect((await pay({ amount: 45 })).code).toBe('KEY_MISSING');
      expect(audit.rows).toEqual(['entered', { id: 1 }]);
    });

    it.each([
      ['refuses', () => Promise.reject(wire.decline())],
      ['queues the job', () => of({ id: 99 })],
    ])('that now %s hides neither a running key nor a finished one', async (_way, divert) => {
      const work = pausedWork();
      let diverted = 0;
      const breaker = {
        intercept: (_context, next) => (runs() > 0 ? (diverted++, divert()) : next.handle()),
      };
      const { pay, runs } = await shop(() => work.run().then(() => ({ id: 1 })), place(breaker));
      const first = pay(ORDER);
      await work.started;
      expect((await pay(ORDER)).code).toBe('IN_PROGRESS');
      work.end();
      expect([await first, await pay(ORDER), diverted]).toEqual([PAID, PAID, 0]);
    });

    it.each<[string, (context: any) => unknown, object]>([
      ['signs the caller in', (context) => (holderOf(context).user = { id: 7 }), ORDER],
      ['changes the key', (context) => (inputOf(context).idempotencyKey = 'other'), ORDER],
      ['adds a key', (context) => (inputOf(context).idempotencyKey = 'k'), { amount: 45 }],
    ])('that %s fails the call, with the remedy', async (_what, change, input) => {
      const { caught, providers } = answeringFilter();
      const placed: any = place(before(change));
      const { pay, runs, service } = await shop(undefined, {
        ...placed,
        providers: [...providers, ...(placed.providers ?? [])],
        route: { required: false },
      });
      await pay(input);
      expect(runs()).toBe(0);
      expect(caught).toMatchObject([
        { message: expect.stringMatching(/guard.*middleware|middleware.*guard/) },
      ]);
      expect((await service.listUnknown()).records).toEqual([]);
    });
  });

  it('passes a refusal through exception filters', async () => {
    const { providers } = answeringFilter();
    const { pay } = await shop(undefined, { providers });
    await pay(ORDER);
    const filtered = { value: { at: 'filter' } };
    expect([await pay({ ...ORDER, amount: 99 }), await pay({ amount: 45 })]).toEqual([
      filtered,
      filtered,
    ]);
    expect(await pay(ORDER)).toEqual(PAID);
  });

  it('runs the interceptors of the class, and those below @Idempotent(), once', async () => {
    const [ofClass, below] = [auditor(), auditor()];
    @wire.Handlers()
    @UseInterceptors(ofClass)
    class Payments {
      @wire.Pay()
      @Idempotent()
      @UseInterceptors(below)
      pay() {
        return { id: 1 };
      }
    }
    const { pay } = await wire.start(Payments);
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID]);
    for (const { rows } of [ofClass, below]) expect(rows).toEqual(['entered', { id: 1 }]);
  });

  it('compares the input as it came, although an interceptor changes it', async () => {
    let fee = 0;
    const addingFee = before((context) => (inputOf(context).amount += ++fee));
    const { pay } = await shop(undefined, globally(APP_INTERCEPTOR, addingFee));
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID]);
  });

  it.each(['route', 'options'])(
    'awaits the key, scope and payload functions in %s, after guards',
    async (where) => {
      const later = (read) => (context) => nextTurn().then(() => read(context));
      const { pay, service } = await shop(undefined, {
        ...authenticating(() => ({ shop: 'a' })),
        [where]: {
          key: later((context) => inputOf(context).user),
          scope: later((context) => holderOf(context).shop),
          payload: later((context) => inputOf(context).amount > 50),
        },
      });
      expect(await pay({ user: 'k', amount: 1 })).toEqual(PAID);
      expect(await pay({ user: 'k', amount: 2 })).toEqual(PAID);
      expect((await pay({ user: 'k', amount: 99 })).code).toBe('PAYLOAD_MISMATCH');
      expect(await service.inspect({ ...recordOn(wire), scope: 'a' })).toBeDefined();
    },
  );

  describe('with IdempotencyInterceptor as a global interceptor too', () => {
    const providers = [{ provide: APP_INTERCEPTOR, useClass: IdempotencyInterceptor }];

    it('runs a guarded handler once', async () => {
      const { pay } = await shop(undefined, { providers });
      expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID]);
    });

    it('leaves other handlers alone', async () => {
      let runs = 0;
      @wire.Handlers()
      class Payments {
        @wire.Pay()
        pay() {
          return { id: ++runs };
        }
      }
      const { pay } = await wire.start(Payments, { providers });
      expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, { value: { id: 2 } }]);
    });
  });

  it('guards the handlers that a subclass adds to a decorated class', async () => {
    let runs = 0;
    @Idempotent()
    class Guarded {}
    @wire.Handlers()
    class Payments extends Guarded {
      @wire.Pay()
      pay() {
        return { id: ++runs };
      }
    }
    const { pay } = await wire.start(Payments);
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID]);
  });

  it('guards a handler that its constructor binds, or does not start', async () => {
    let runs = 0;
    @wire.Handlers()
    class Payments {
      constructor() {
        this.pay = this.pay.bind(this);
      }

      @wire.Pay()
      @Idempotent()
      pay() {
        return { id: ++runs };
      }
    }
    await wire.start(Payments).then(
      async ({ pay }) => expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID]),
      (error) => expect(error.message).toContain('Payments.pay'),
    );
  });
}
