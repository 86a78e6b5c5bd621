import { describe, expect, it } from '@jest/globals';
import { BadRequestException, Inject, Scope, type ExecutionContext } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR } from '@nestjs/core';
import { Idempotent, MemoryBackend } from 'nestjs-idempotency-keys';
import { catchError, defer, throwError } from 'rxjs';
import { describeWith } from '../support/describe-with.js';
import { pausedWork } from '../support/latch.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import { ledger } from './ledger.js';
import type { Wire } from './wires.js';
import { callerSuite } from './caller-suite.js';
import { claimOrderSuite } from './claim-order-suite.js';
import { endingSuite } from './ending-suite.js';
import { enhancerSuite } from './enhancer-suite.js';
import { around, globally, ORDER, recordOn, shopOn } from './payments.js';
import { stepsSuite } from './steps-suite.js';

function inputOf(context: ExecutionContext) {
  return context.getArgByIndex(context.getType() === 'rpc' ? 0 : 1);
}

/** What must hold on every transport that keeps a value. */
export function sharedSuite(wire: Wire) {
  describe('in steps', () => stepsSuite(wire));
  const shop = shopOn(wire);
  const record = recordOn(wire);

  enhancerSuite(wire);
  describe('the claim comes first', () => claimOrderSuite(wire));
  describe('how a call ends', () => endingSuite(wire));
  describe('who called', () => callerSuite(wire));

  it('replays the first reply, and runs again for another key', async () => {
    const { pay, runs } = await shop();
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect(await pay({ idempotencyKey: 'k', amount: 45 })).toEqual({ value: { id: 1 } });
    expect(await pay({ ...ORDER, idempotencyKey: 'other' })).toEqual({ value: { id: 2 } });
    expect(runs()).toBe(2);
  });

  it('refuses a duplicate while the first call runs', async () => {
    const work = pausedWork();
    const { pay, runs } = await shop(() => work.run().then(() => ({ id: 7 })));
    const first = pay(ORDER);
    await work.started;
    expect((await pay(ORDER)).code).toBe('IN_PROGRESS');
    work.end();
    expect(await first).toEqual({ value: { id: 7 } });
    expect(await pay(ORDER)).toEqual({ value: { id: 7 } });
    expect(runs()).toBe(1);
  });

  it('gives every one of many simultaneous duplicates the reply when they may wait', async () => {
    const { pay, runs } = await shop(undefined, { route: { waitMs: 30_000 } });
    const replies = await Promise.all(Array.from({ length: 20 }, () => pay(ORDER)));
    expect(replies).toEqual(replies.map(() => ({ value: { id: 1 } })));
    expect(runs()).toBe(1);
  });

  it('refuses another payload, a missing key and a blank key', async () => {
    const { pay, runs } = await shop();
    await pay(ORDER);
    expect((await pay({ ...ORDER, amount: 99 })).code).toBe('PAYLOAD_MISMATCH');
    expect((await pay({ amount: 45 })).code).toBe('KEY_MISSING');
    expect((await pay({ amount: 45, idempotencyKey: ' ' })).code).toBe('KEY_INVALID');
    expect(runs()).toBe(1);
  });

  it('runs a call without a key each time if none is required', async () => {
    const { pay } = await shop((attempt, id) => ({ id, at: attempt.deriveKey('charge') }), {
      route: { required: false },
    });
    const [first, second] = [await pay({ amount: 45 }), await pay({ amount: 45 })];
    expect([first.value.id, second.value.id]).toEqual([1, 2]);
    expect(first.value.at).not.toBe(second.value.at);
  });

  it('keeps apart two users whom a guard sets', async () => {
    const signIn = (context: ExecutionContext) => {
      const holder =
        wire.kind === 'graphql' ? context.getArgByIndex(2).req : context.getArgByIndex(1);
      holder.user = { id: inputOf(context).user };
      return true;
    };
    const { pay, runs } = await shop(undefined, globally(APP_GUARD, { canActivate: signIn }));
    for (const _ of ['first', 'retry']) {
      expect(await pay({ ...ORDER, user: 'ann' })).toEqual({ value: { id: 1 } });
      expect(await pay({ ...ORDER, user: 'bob' })).toEqual({ value: { id: 2 } });
    }
    expect(runs()).toBe(2);
  });

  it('follows the key, scope and payload options', async () => {
    const { pay, service } = await shop((attempt) => ({ at: attempt.key }), {
      route: { key: (context) => inputOf(context).user, scope: () => 'shop', payload: () => null },
    });
    expect(await pay({ user: 'k', amount: 1 })).toEqual({ value: { at: 'k' } });
    expect(await pay({ user: 'k', amount: 2 })).toEqual({ value: { at: 'k' } });
    expect(await service.inspect({ ...record, scope: 'shop' })).toMatchObject({ key: 'k' });
  });

  it('leaves the outcome unknown after an unexpected error, until an operator settles it', async () => {
    const { pay, runs, service } = await shop(
      () => Promise.reject(new Error('The provider hung up.')),
      globally(APP_INTERCEPTOR, around(catchError((error) => throwError(() => wrap(error))))),
    );
    // As apps do that give every error the transport's own type.
    const wrap = (error) => (error.message.includes('hung up') ? wire.decline() : error);
    expect((await pay(ORDER)).error).toBeDefined();
    expect((await pay(ORDER)).code).toBe('OUTCOME_UNKNOWN');

    const { records } = await service.listUnknown();
    expect(records).toMatchObject([record]);
    await service.resolve(records[0]!, { value: { id: 9 } });
    expect(await pay(ORDER)).toEqual({ value: { id: 9 } });
    expect(runs()).toBe(1);
  });

  it.each([
    ['the error of the transport', () => wire.decline()],
    ['a 4xx HttpException', () => new BadRequestException(['too', 'much'])],
  ])('replays %s', async (_, error) => {
    const { pay, runs } = await shop(() => Promise.reject(error()));
    const first = await pay(ORDER);
    expect(first.error).toBeDefined();
    expect(await pay(ORDER)).toEqual(first);
    expect(runs()).toBe(1);
  });

  it("leaves the outcome unknown after the transport's error with a 5xx status", async () => {
    const { pay, runs } = await shop(() => Promise.reject(wire.decline({ status: 502 })));
    expect((await pay(ORDER)).code).toBe('DECLINED');
    expect([(await pay(ORDER)).code, runs()]).toEqual(['OUTCOME_UNKNOWN', 1]);
  });

  it('runs again after a failure that the handler calls safe', async () => {
    const { pay } = await shop((attempt, id) => {
      if (id > 1) return { id };
      attempt.allowRetry();
      throw wire.decline();
    });
    expect((await pay(ORDER)).code).toBe('DECLINED');
    expect(await pay(ORDER)).toEqual({ value: { id: 2 } });
  });

  it('subscribes once to an observable that the handler returns', async () => {
    let charges = 0;
    const { pay } = await shop(() => defer(async () => ({ id: ++charges })));
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect(charges).toBe(1);
  });

  it('delivers a result that cannot be stored, and tells the retry so', async () => {
    const { pay, runs } = await shop(() => ({ id: 1, cancel: () => undefined }));
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect((await pay(ORDER)).code).toBe('RESPONSE_NOT_KEPT');
    expect(runs()).toBe(1);
  });

  it('does not start the handler when the backend is full', async () => {
    const { pay, runs } = await shop(undefined, {
      options: { backend: new MemoryBackend({ maxBytes: 1 }) },
    });
    await pay({ ...ORDER, idempotencyKey: 'filling' });
    expect((await pay(ORDER)).code).toBe('STORE_UNAVAILABLE');
    expect(runs()).toBe(1);
  });

  it('guards a request-scoped class whose handler has no parameter decorators', async () => {
    let runs = 0;
    @Idempotent()
    @wire.Handlers()
    class Payments {
      constructor(@Inject('id') private readonly id: number) {}

      @wire.Pay()
      pay(...args: any[]) {
        runs++;
        const input = args[wire.kind === 'graphql' ? 1 : 0];
        return { id: this.id, amount: input.amount, at: `${args.length} arguments` };
      }
    }
    let id = 0;
    const { pay } = await wire.start(Payments, {
      providers: [{ provide: 'id', scope: Scope.REQUEST, useFactory: () => ++id }],
    });
    const count = wire.plainArguments ?? (wire.kind === 'graphql' ? 4 : 1);
    const value = { id: 1, amount: 45, at: `${count} arguments` };
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([{ value }, { value }]);
    expect(runs).toBe(1);
  });

  describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('in a transaction', () => {
    it('answers only what was committed, and runs again after a rollback', async () => {
      const { backend, insert, rows } = await ledger();
      const { pay } = await shop(
        async (attempt, id) => {
          await insert(attempt, id, { doomed: id === 2 });
          if (id === 1) throw wire.decline();
          return { id };
        },
        { route: { transaction: true }, options: { backend } },
      );
      expect((await pay(ORDER)).code).toBe('DECLINED');
      expect((await pay(ORDER)).code).toBe('STORE_UNAVAILABLE');
      expect([await pay(ORDER), await pay(ORDER)]).toEqual([
        { value: { id: 3 } },
        { value: { id: 3 } },
      ]);
      expect(await rows()).toEqual([3]);
    });
  });

  it('replays after the class and its method were renamed', async () => {
    const options = { backend: new MemoryBackend() };
    await (await shop(undefined, { options })).pay(ORDER);
    @wire.Handlers()
    class Checkout {
      @Idempotent()
      @wire.Pay()
      charge() {
        return { id: 2 };
      }
    }
    expect(await (await wire.start(Checkout, { options })).pay(ORDER)).toEqual({
      value: { id: 1 },
    });
  });
}
