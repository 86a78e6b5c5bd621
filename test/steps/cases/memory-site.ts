import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { TestBackend } from 'nestjs-idempotency-keys/testing';
import { latch } from '../../support/latch.js';
import { startCheckoutApp } from './checkout-app.js';
import type { Site } from './site.js';

const WRITES = ['claim', 'renew', 'append', 'finish', 'release', 'takeOver', 'resolve'];

type Passage = <T>(call: () => Promise<T>) => Promise<T>;

/** One app's way to the records. It has no transactions, and cannot stop the shared backend. */
function viewOf(records: IdempotencyBackend, pass: Passage) {
  const methods = ['read', 'listLapsed', ...WRITES].map((name) => [
    name,
    (...args: unknown[]) => pass(() => records[name](...args)),
  ]);
  return Object.fromEntries(methods) as IdempotencyBackend;
}

/** Records in memory die with their process, so here a victim is an app that is cut off. */
export async function openMemorySite(): Promise<Site> {
  const records = new TestBackend();
  const closers: (() => Promise<void>)[] = [];
  return {
    connect: async () => viewOf(records, (call) => call()),
    advance: (ms) => records.advance(ms),

    async startVictim(settings, answer) {
      let pause: ReturnType<typeof latch<void>> | undefined;
      const whileAwake: Passage = async (call) => {
        await pause?.opened;
        const result = await call();
        await pause?.opened;
        return result;
      };
      const app = await startCheckoutApp(viewOf(records, whileAwake), settings, (question) =>
        whileAwake(() => answer(question)),
      );
      const hangUp = () => app.getHttpServer().closeAllConnections();
      closers.push(() => {
        hangUp();
        return app.close();
      });
      return {
        url: await app.getUrl(),
        pause: () => void (pause = latch()),
        wake: () => pause?.open(),
        async kill() {
          pause = latch();
          hangUp();
        },
      };
    },

    async close() {
      await Promise.all(closers.map((close) => close()));
      await records.stop();
    },
  };
}
