import { describe, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { MessagePattern } from '@nestjs/microservices';
import { Idempotent, MemoryBackend } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { EVENT, startListener } from './listeners.js';
import { startMicroservice, type Address } from './wires.js';

/** What must hold on a broker that gives each message to every subscriber. */
export function broadcastSuite(address: () => Address) {
  describe('with two apps on one store', () => {
    it('answers a fresh request with its result, and a real duplicate with a refusal', async () => {
      const work = pausedWork();
      let runs = 0;
      @Controller()
      class Payments {
        @Idempotent()
        @MessagePattern('pay')
        async pay() {
          await work.run();
          return ++runs;
        }
      }
      const setup = { controllers: [Payments], options: { backend: new MemoryBackend() } };
      const { ask } = await startMicroservice(address(), setup);
      await startMicroservice(address(), setup);
      const fresh = ask('pay', EVENT);
      await work.started;
      expect((await ask('pay', EVENT)).code).toBe('IN_PROGRESS');
      work.end();
      expect([await fresh, await ask('pay', EVENT)]).toEqual([{ value: 1 }, { value: 1 }]);

      const keys = Array.from({ length: 80 }, (_, idempotencyKey) => ({ idempotencyKey }));
      const replies = await Promise.all(keys.map((message) => ask('pay', message)));
      expect([new Set(replies.map(({ value }) => value)).size, runs]).toEqual([80, 81]);
    });

    it.each([
      ['once in each of two services', 'mail', 2],
      ['once in two replicas of one service', 'billing', 1],
    ])('runs an event %s', async (_name, consumer, runs) => {
      const backend = new MemoryBackend();
      const one = await startListener(address(), undefined, { options: { backend } });
      const other = await startListener(address(), undefined, { options: { backend, consumer } });
      await Promise.all([one.emit(), one.emit()]);
      await eventually(() =>
        expect(one.count('replayed') + other.count('replayed')).toBe(4 - runs),
      );
      expect(one.received.length + other.received.length).toBe(runs);
    });
  });
}
