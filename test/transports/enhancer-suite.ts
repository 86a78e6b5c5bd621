import { expect, it } from '@jest/globals';
import { Catch, ClassSerializerInterceptor, HttpException } from '@nestjs/common';
import { APP_FILTER, APP_INTERCEPTOR, APP_PIPE } from '@nestjs/core';
import { Exclude } from 'class-transformer';
import { finalize, map, retry, Subject, takeUntil, throwError, throwIfEmpty } from 'rxjs';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import type { Wire } from './wires.js';
import { around, globally, ORDER, recordOn, shopOn } from './payments.js';

class Receipt {
  id = 1;
  @Exclude() secret = 'hunter2';
}

/** What must hold among the app's own interceptors, pipes and exception filters. */
export function enhancerSuite(wire: Wire) {
  const shop = shopOn(wire);
  const record = recordOn(wire);

  it("refuses a call although an interceptor's clean-up throws", async () => {
    const cleanUp = finalize(() => {
      throw new Error('The channel has closed.');
    });
    const { pay } = await shop(undefined, globally(APP_INTERCEPTOR, around(cleanUp)));
    expect((await pay({ amount: 45 })).code).toBe('KEY_MISSING');
  });

  it.each(['throws', 'returns'])('replays what an exception filter %s', async (way) => {
    class NoFunds extends HttpException {}
    let stamp = 0;
    @Catch(NoFunds)
    class Stamping {
      catch() {
        if (way === 'returns') return { id: ++stamp };
        const error = Object.assign(new Error(`No funds ${++stamp}`), { extensions: { stamp } });
        if (wire.kind === 'graphql') throw error;
        return throwError(() => ({ message: error.message }));
      }
    }
    const { pay } = await shop(() => Promise.reject(new NoFunds('No funds', 402)), {
      providers: [{ provide: APP_FILTER, useClass: Stamping }],
    });
    const first = await pay(ORDER);
    expect(first).toMatchObject(
      way === 'returns' ? { value: { id: 1 } } : { error: { message: 'No funds 1' } },
    );
    expect(await pay(ORDER)).toEqual(first);
    expect(stamp).toBe(1);
  });

  it('does not run twice under a retry() interceptor', async () => {
    const { pay, runs } = await shop(
      () => Promise.reject(new Error('The provider hung up.')),
      globally(APP_INTERCEPTOR, around(retry(2))),
    );
    expect((await pay(ORDER)).error).toBeDefined();
    expect(runs()).toBe(1);
  });

  it.each([
    ['global', { providers: [{ provide: APP_INTERCEPTOR, useClass: ClassSerializerInterceptor }] }],
    ['route-level', { inner: [ClassSerializerInterceptor] }],
  ])('neither shows nor stores a field that a %s serializer hides', async (_, setup) => {
    const { pay, service } = await shop(() => new Receipt(), setup);
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect((await service.inspect(record))!.result).toEqual({ value: { id: 1 } });
  });

  it('replays the first envelope of a global interceptor that reads into the value', async () => {
    let clock = 0;
    const envelope = around(map((data: any) => ({ at: `t${++clock}`, id: data.id, data })));
    const { pay } = await shop(undefined, globally(APP_INTERCEPTOR, envelope));
    const expected = { value: { at: 't1', id: 1, data: { id: 1 } } };
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([expected, expected]);
  });

  it('shows global pipes the input alone, and stays protected when they clone', async () => {
    const seen: unknown[] = [];
    const transform = (value) => seen.push(value) && structuredClone(value);
    const { pay, inputs } = await shop(undefined, globally(APP_PIPE, { transform }));
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([
      { value: { id: 1 } },
      { value: { id: 1 } },
    ]);
    expect([seen, inputs]).toEqual([[ORDER], [ORDER]]);
  });

  it('frees the key when a pipe rejects, and replays without asking the pipe', async () => {
    let limit = 50;
    const transform = (input) => (input.amount > limit ? Promise.reject(wire.decline()) : input);
    const { pay, runs } = await shop(undefined, globally(APP_PIPE, { transform }));
    expect((await pay({ ...ORDER, amount: 99 })).code).toBe('DECLINED');
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    limit = 0;
    expect(await pay(ORDER)).toEqual({ value: { id: 1 } });
    expect(runs()).toBe(1);
  });

  it.each(['outside', 'inside'])('keeps the key when a timeout %s ours answers', async (where) => {
    const work = pausedWork();
    const deadline = new Subject<void>();
    const timeout = around((source) =>
      source.pipe(takeUntil(deadline), throwIfEmpty(wire.decline)),
    );
    const { pay, runs } = await shop(
      () => work.run().then(() => new Receipt()),
      where === 'inside' ? { inner: [timeout] } : globally(APP_INTERCEPTOR, timeout),
    );
    const first = pay(ORDER);
    await work.started;
    deadline.next();
    expect((await first).code).toBe('DECLINED');
    expect((await pay(ORDER)).code).toBe('IN_PROGRESS');
    work.end();
    await eventually(async () => expect((await pay(ORDER)).code).toBe('RESPONSE_NOT_KEPT'));
    expect(runs()).toBe(1);
  });
}
