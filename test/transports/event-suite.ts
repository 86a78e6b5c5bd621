import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { EventPattern, MessagePattern } from '@nestjs/microservices';
import { Idempotent } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { answeringFilter } from './enhancing.js';
import { EVENT, startListener, storeWithOutages } from './listeners.js';
import type { Address } from './wires.js';

type NewAddress = () => Address | Promise<Address>;

/** What must hold for an event on every transport. */
export function eventSuite(address: NewAddress) {
  describe('an event', () => {
    it('runs once however often it is sent', async () => {
      const { emit, count, received, dropped } = await startListener(await address());
      await Promise.all([emit(), emit(), emit()]);
      await eventually(() => expect(count('replayed')).toBe(2));
      expect([received, dropped]).toEqual([[EVENT], []]);
    });

    it('waits for a store that is away, with few calls, and unseen by filters', async () => {
      const store = storeWithOutages();
      const { caught, providers } = answeringFilter();
      const { emit, count, received, dropped } = await startListener(await address(), undefined, {
        options: { backend: store.backend },
        providers,
      });
      Object.assign(store, { isAway: true, calls: 0 });
      await emit();
      await eventually(() => expect(count('storeUnavailable')).toBeGreaterThan(0));
      await sleep(500);
      expect(store.calls).toBeLessThan(50);
      store.isAway = false;
      await eventually(() => expect(count('ran')).toBe(1));
      expect([received, dropped, caught]).toEqual([[EVENT], [], []]);
    });

    it('waits for the store although its handler has @MessagePattern()', async () => {
      @Controller()
      class Billing {
        @Idempotent() @MessagePattern('paid') paid() {}
      }
      const store = storeWithOutages();
      const { emit, count } = await startListener(await address(), undefined, {
        options: { backend: store.backend },
        controllers: [Billing],
      });
      store.isAway = true;
      await emit();
      await eventually(() => expect(count('storeUnavailable')).toBeGreaterThan(0));
      store.isAway = false;
      await eventually(() => expect(count('ran')).toBe(1));
    });

    it('is done if its @MessagePattern() handler has run and the reply was not kept', async () => {
      @Controller()
      class Billing {
        @Idempotent()
        @MessagePattern('paid')
        paid() {
          return { cancel: () => undefined };
        }
      }
      const { caught, providers } = answeringFilter();
      const { emit, count, dropped } = await startListener(await address(), undefined, {
        controllers: [Billing],
        providers,
      });
      await Promise.all([emit(), emit()]);
      await eventually(() => expect(count('notKept')).toBe(1));
      await emit({ idempotencyKey: 'later' });
      await eventually(() => expect(count('ran')).toBe(2));
      expect([caught, dropped]).toEqual([[], []]);
    });

    it('waits for a copy that is in progress, and runs if that fails safely', async () => {
      const first = pausedWork();
      const { emit, count, received, dropped } = await startListener(
        await address(),
        async ({ attempt, run }) => {
          if (run > 1) return;
          await first.run();
          attempt.allowRetry();
          throw new Error('The provider is busy.');
        },
      );
      await emit();
      await first.started;
      await emit();
      await eventually(() => expect(count('inProgress')).toBeGreaterThan(1));
      first.end();
      await eventually(() => expect(count('ran')).toBe(1));
      expect([received.length, dropped]).toEqual([2, []]);
    });

    it('finishes its steps after an outage between them, with the payload as it came', async () => {
      const store = storeWithOutages();
      const effects: string[] = [];
      const { emit, count, dropped } = await startListener(
        await address(),
        async ({ attempt: { step }, run, event }) => {
          event.order++;
          await step('charge', () => effects.push(`charge ${event.order}`));
          store.isAway = run === 1;
          await step('mail', () => effects.push(`mail ${event.order}`), { onUnknown: 'rerun' });
        },
        { route: { steps: true }, options: { backend: store.backend, storeTimeoutMs: 100 } },
      );
      await emit();
      await eventually(() => expect(count('storeUnavailable')).toBeGreaterThan(0));
      await eventually(() => expect(count('interrupted') + count('unknown')).toBeGreaterThan(0));
      store.isAway = false;
      await eventually(() => expect(count('ran')).toBe(1));
      expect([effects, dropped]).toEqual([['charge 43', 'mail 43'], []]);
    });

    it('is dropped aloud if it has another payload, and holds up no later one', async () => {
      const { caught, providers } = answeringFilter();
      const { emit, count, dropped, errors } = await startListener(await address(), undefined, {
        providers,
      });
      await emit();
      await eventually(() => expect(count('ran')).toBe(1));
      await emit({ ...EVENT, order: 43 });
      await emit({ ...EVENT, idempotencyKey: 'later' });
      await eventually(() => expect([count('ran'), caught.length]).toEqual([2, 1]));
      expect(dropped).toMatchObject([
        {
          id: expect.stringMatching(/./),
          key: 'k',
          route: 'event paid',
          reason: expect.stringContaining('a different request'),
        },
      ]);
      expect(errors).toEqual([expect.stringContaining('An event was dropped')]);
    });

    it('runs once in each of two handlers that name their consumer', async () => {
      const runs: string[] = [];
      @Controller()
      class Listeners {
        @Idempotent()
        @EventPattern<string>('paid')
        bill() {
          runs.push('bill');
        }

        @Idempotent({ consumer: 'mail' })
        @EventPattern<string>('paid')
        mail() {
          runs.push('mail');
        }
      }
      const { emit, count } = await startListener(await address(), undefined, {
        controllers: [Listeners],
      });
      await Promise.all([emit(), emit()]);
      await eventually(() => expect(count('replayed')).toBe(2));
      expect(runs.sort()).toEqual(['bill', 'mail']);
    });
  });
}

/** What must hold on a transport that delivers an event once and hears nothing back. */
export function unacknowledgedSuite(address: NewAddress) {
  describe('an event that cannot come again', () => {
    it('is dropped aloud if it has no key', async () => {
      const { emit, dropped, received } = await startListener(await address());
      await emit({ order: 42 });
      await eventually(() => expect(dropped).toHaveLength(1));
      expect([dropped[0]!.reason, received]).toEqual([expect.stringContaining('is missing'), []]);
    });

    it('is dropped aloud if its outcome is unknown', async () => {
      const { emit, count, dropped, received } = await startListener(await address(), () => {
        throw new Error('The provider hung up.');
      });
      await Promise.all([emit(), emit()]);
      await eventually(() => expect(count('dropped')).toBe(1));
      expect([dropped[0]!.reason, received]).toEqual([expect.stringContaining('may not'), [EVENT]]);
    });

    it('does not start without a consumer, a scope, a queue or a group', async () => {
      const started = startListener(await address(), undefined, {
        options: { consumer: undefined },
      });
      await expect(started).rejects.toThrow(/Billing.paid handles an event .* consumer: ''/);
    });
  });
}
