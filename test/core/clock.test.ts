import { afterEach, expect, jest, test } from '@jest/globals';
import { clock } from '../../src/core/clock.js';
import { startShop } from '../support/shop.js';
import { never, start } from './tampering.js';

afterEach(() => void jest.restoreAllMocks());

/** Stops time, and gives a function that moves it on and runs what falls due. */
function stopClock() {
  let now = Math.ceil(clock.now());
  const tasks = new Set<{ dueAt: number; task: () => void }>();
  jest.spyOn(clock, 'now').mockImplementation(() => now);
  jest.spyOn(clock, 'after').mockImplementation((delayMs, task) => {
    const entry = { dueAt: now + delayMs, task, unref: () => entry };
    tasks.add(entry);
    return entry;
  });
  jest.spyOn(clock, 'cancel').mockImplementation((entry) => void tasks.delete(entry));
  return async (ms: number) => {
    now += ms;
    for (const entry of Array.from(tasks))
      if (entry.dueAt <= now && tasks.delete(entry)) entry.task();
    await new Promise(setImmediate);
  };
}

test('a replaced clock moves leases, the limit on a run and expiry', async () => {
  const advance = stopClock();
  const { service } = await startShop({});
  const call = { scope: 'payout', key: 'p1', maxRunMs: 60_000 };
  const state = async () => (await service.inspect(call))?.state;
  await service.begin(call);
  for (let renewal = 0; renewal < 7; renewal++) await advance(10_000);
  expect(await state()).toBe('in-progress');
  await advance(10_000);
  expect(await state()).toBe('unknown');
  await advance(7 * 24 * 3_600_000);
  expect(await state()).toBeUndefined();
});

test('a lease is renewed under fake timers, although an earlier call had real ones', async () => {
  const { service } = await startShop({});
  await service.run({ scope: 'payout', key: 'earlier' }, () => 'paid');
  const call = { scope: 'payout', key: 'p1' };
  jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] });
  await service.begin(call);
  await jest.advanceTimersByTimeAsync(120_000);
  const report = await service.inspect(call);
  jest.useRealTimers();
  expect(report?.state).toBe('in-progress');
});

test('a backend that hangs still times out after a call under fake timers', async () => {
  const { service, faults } = await start();
  jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] });
  await service.run({ scope: 'payout', key: 'earlier' }, () => 'paid');
  jest.useRealTimers();
  faults.claim = never;
  const late = service.run({ scope: 'payout', key: 'p1' }, never);
  await expect(late).rejects.toMatchObject({ code: 'IDEMPOTENCY_STORE_UNAVAILABLE' });
}, 10_000);
