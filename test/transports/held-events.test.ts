import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { clock } from '../../src/core/clock.js';
import { eventually } from '../support/eventually.js';
import { EVENT, startListener, storeWithOutages, type Work } from './listeners.js';
import { tcp } from './wires.js';

afterEach(() => void jest.restoreAllMocks());

describe('an event that waits in memory', () => {
  async function duringOutage(options = {}, work?: Work) {
    const store = storeWithOutages();
    const listener = await startListener(await tcp(), work, {
      options: { backend: store.backend, ...options },
    });
    store.isAway = true;
    return { ...listener, store };
  }

  it('is dropped aloud when 64 MiB are waiting, and the others run', async () => {
    const { emit, count, store, dropped } = await duringOutage({ payload: () => null });
    const scan = 'x'.repeat(7 * 1024 * 1024);
    for (let key = 0; key < 10; key++) await emit({ idempotencyKey: key, scan });
    await eventually(() => expect(dropped).toHaveLength(1));
    store.isAway = false;
    await eventually(() => expect(count('ran')).toBe(9));
    expect(dropped).toMatchObject([{ key: '9', reason: expect.stringContaining('Too many') }]);
  });

  it('holds up the shutdown, and runs if the store comes back in time', async () => {
    const { emit, count, store, close, received, dropped } = await duringOutage();
    await emit();
    await eventually(() => expect(count('storeUnavailable')).toBeGreaterThan(0));
    const closed = close();
    const callsBefore = store.calls;
    await eventually(() => expect(store.calls).toBeGreaterThan(callsBefore + 3));
    store.isAway = false;
    await closed;
    expect([received, dropped]).toEqual([[EVENT], []]);
  });

  it('is reported before the shutdown ends if the store stays away', async () => {
    const { emit, count, close, dropped } = await duringOutage({ shutdownTimeoutMs: 50 });
    await emit();
    await eventually(() => expect(count('storeUnavailable')).toBeGreaterThan(0));
    await close();
    expect(dropped).toMatchObject([{ key: 'k', reason: expect.stringContaining('shut down') }]);
  });

  it('is dropped aloud after its steps have failed ten times, and stays listed', async () => {
    const [now, after] = [clock.now, clock.after];
    jest.spyOn(clock, 'now').mockImplementation(() => now() * 1000);
    jest.spyOn(clock, 'after').mockImplementation((ms, task) => after(ms / 1000, task));
    const { emit, dropped, received, service } = await startListener(
      await tcp(),
      async ({ attempt }) => {
        await attempt.step('charge', () => 1);
        throw new Error('A bug.');
      },
      { route: { steps: true, leaseMs: 10 ** 8, maxRunMs: 10 ** 9 } },
    );
    await emit();
    await eventually(() => expect(dropped).toHaveLength(1));
    expect([received.length, dropped[0]!.reason]).toEqual([10, expect.stringMatching(/10 times/)]);
    expect((await service.listUnknown()).records).toMatchObject([{ key: 'k' }]);
  });
});
