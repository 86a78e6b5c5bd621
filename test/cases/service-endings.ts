import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import { eventually } from '../support/eventually.js';
import { latch } from '../support/latch.js';
import type { OpenShop } from '../support/shop.js';
import { failing } from './outcomes.js';
import { listed } from './placements.js';

const call = { scope: 'payout', key: 'p1' };
const rerun = { ...call, onUnknown: 'rerun' } as const;
const hungUp = new Error('The bank hung up.');

export function serviceEndingCases(open: OpenShop) {
  test.each([400, 402, 429])(
    'a %i from work that took over an unknown record leaves it unknown',
    async (status) => {
      const shop = await open();
      const error = new HttpException('Not now.', status);
      await expect(shop.service.run(rerun, failing(hungUp))).rejects.toBe(hungUp);
      await expect(shop.service.run(rerun, failing(error))).rejects.toMatchObject({
        code: 'IDEMPOTENCY_OUTCOME_UNKNOWN',
        cause: error,
      });
      expect(await listed(shop)).toMatchObject([{ ...call, error: 'Not now.' }]);
      expect(await shop.service.run(rerun, () => 'paid')).toBe('paid');
      expect(await listed(shop)).toEqual([]);
    },
  );

  describe('abandon()', () => {
    async function begun() {
      const shop = await open();
      const { attempt } = (await shop.service.begin(call)) as any;
      return { ...shop, attempt };
    }

    test('makes the outcome unknown at once, and shows the error', async () => {
      const { service, attempt } = await begun();
      const events: string[] = [];
      service.on('*', ({ type }) => events.push(type));
      await service.abandon(attempt, hungUp);
      expect(events).toEqual(['unknown']);
      expect(await service.begin(call)).toEqual({ kind: 'unknown' });
      expect(await listed({ service })).toMatchObject([{ ...call, error: hungUp.message }]);
    });

    test('leaves the record to a retry that may take over', async () => {
      const { service, attempt } = await begun();
      await service.abandon(attempt, hungUp);
      expect(await service.run(rerun, ({ recovering }) => recovering)).toBe(true);
    });

    test.each(['finish', 'release'] as const)('is not undone by %s()', async (end) => {
      const { service, attempt } = await begun();
      await service.abandon(attempt, hungUp);
      await service[end](attempt);
      expect(await service.begin(call)).toEqual({ kind: 'unknown' });
    });

    test('does nothing to an attempt that has finished', async () => {
      const { service, attempt } = await begun();
      await service.finish(attempt, 'paid');
      await service.abandon(attempt, hungUp);
      expect(await service.begin(call)).toEqual({ kind: 'replay', response: 'paid' });
    });

    test.each(['a text', undefined])('takes %s for the error', async (error) => {
      const { service, attempt } = await begun();
      await service.abandon(attempt, error);
      expect(await service.begin(call)).toEqual({ kind: 'unknown' });
    });

    test('refuses what begin() did not give', async () => {
      const { service } = await open();
      await expect(service.abandon({} as any, hungUp)).rejects.toThrow('begin()');
    });
  });

  test("the listeners of a lost lease never see another call's context", async () => {
    const { service } = await open();
    const storage = new AsyncLocalStorage<string>();
    const end = latch();
    const heard: { key: string; context: unknown }[] = [];
    const hear = (key: string) => heard.push({ key, context: storage.getStore() ?? key });
    service.on('leaseLost', ({ key }) => hear(key));
    const calls = ['a', 'b'].map((key) =>
      storage.run(key, () =>
        service.run({ ...call, key, leaseMs: 300, maxRunMs: 1 }, ({ signal }) => {
          signal.addEventListener('abort', () => hear(key));
          return end.opened;
        }),
      ),
    );
    await eventually(() => expect(heard).toHaveLength(4));
    end.open();
    await Promise.all(calls);
    expect(heard.map(({ context }) => context)).toEqual(heard.map(({ key }) => key));
  });
}
