import { expect, it } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import { Resumable, type Attempt } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { ORDER, recordOn, shopOn } from './payments.js';
import type { Wire } from './wires.js';

const PAID = { value: { id: 7 } };

export function stepsSuite(wire: Wire) {
  const shop = shopOn(wire);
  const route = { steps: true };

  function newCheckout(between: (call: number) => unknown, courier: () => unknown = () => 'slot') {
    const effects: string[] = [];
    let calls = 0;
    class Checkout {
      @Resumable('checkout')
      async place({ step }: Attempt) {
        const id = await step('charge', () => (effects.push('charge'), 7));
        between(++calls);
        await step('courier', () => (effects.push('courier'), courier()));
        return { id };
      }
    }
    return { effects, checkout: new Checkout() };
  }
  const failingOnce = (error: unknown) => (call: number) => {
    if (call === 1) throw error;
  };

  it.each([
    ['a bug', new Error('A bug.')],
    ['a 429', new HttpException('Slow down', 429)],
  ])('goes on with the retry after %s between two steps', async (_name, error) => {
    const { effects, checkout } = newCheckout(failingOnce(error));
    const { pay } = await shop((attempt) => checkout.place(attempt), { route });
    expect(await pay(ORDER)).toMatchObject({ error: expect.anything() });
    expect([await pay(ORDER), await pay(ORDER)]).toEqual([PAID, PAID]);
    expect(effects).toEqual(['charge', 'courier']);
  });

  it('is finished in the background, and a later retry gets the result', async () => {
    const { effects, checkout } = newCheckout(failingOnce(new Error('A bug.')));
    const { pay, service, runs } = await shop((attempt) => checkout.place(attempt), {
      route,
      options: { recoveryIntervalMs: 10 },
      providers: [{ provide: 'CHECKOUT', useValue: checkout }],
    });
    await pay(ORDER);
    await eventually(async () =>
      expect(await service.inspect(recordOn(wire))).toMatchObject({ state: 'finished' }),
    );
    expect([await pay(ORDER), await pay(ORDER), runs()]).toEqual([PAID, PAID, 2]);
    expect(effects).toEqual(['charge', 'courier']);
  });

  it.each<[string, unknown, (error: unknown) => unknown]>([
    ['a 422 after the charge', new HttpException('No', 422), (error) => Promise.reject(error)],
    ['a success despite a step in doubt', new Error('Timeout.'), () => ({ id: 7 })],
    [
      'its own "no" despite a step in doubt',
      new Error('Timeout.'),
      () => Promise.reject(wire.decline()),
    ],
  ])('refuses to answer with %s', async (_name, error, handle) => {
    const { effects, checkout } = newCheckout(
      () => undefined,
      () => Promise.reject(error),
    );
    const { pay, service } = await shop((attempt) => checkout.place(attempt).catch(handle), {
      route,
    });
    const codes = [(await pay(ORDER)).code, (await pay(ORDER)).code];
    expect(codes).toEqual(['OUTCOME_UNKNOWN', 'OUTCOME_UNKNOWN']);
    expect((await service.listUnknown()).records).toMatchObject([{ waitsFor: 'operator' }]);
    expect(effects).toEqual(['charge', 'courier']);
  });

  it('replays its own "no" once every saved step was reached', async () => {
    const { effects, checkout } = newCheckout(failingOnce(wire.decline()));
    const { pay, runs } = await shop((attempt) => checkout.place(attempt), { route });
    const first = await pay(ORDER);
    expect(first.code).not.toBe('OUTCOME_UNKNOWN');
    expect([await pay(ORDER), runs(), effects]).toEqual([first, 1, ['charge']]);
  });
}
