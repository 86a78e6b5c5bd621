import { describe, expect, test } from '@jest/globals';
import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import { SERVERS } from './servers.js';
import { openStore } from './stores.js';

/** `GROWTH_KEYS=1000000` runs the full size, which takes minutes. */
const KEYS = Number(process.env.GROWTH_KEYS ?? 30_000);
const TIMEOUT_MS = 120_000 + KEYS;
const LIFETIMES = { ttlMs: 1000, keepUnknownMs: 1000, storeTimeoutMs: 30_000 };

/** Runs distinct keys, of which one in fifty stays unfinished, and waits until none is held. */
async function floodAndEbb(backend: IdempotencyBackend, held: () => Promise<number>) {
  const { app, service } = await startApp({ options: { backend, ...LIFETIMES } });
  const failure = new Error('The provider did not answer.');
  let [next, runs, heldMidway] = [0, 0, 0];
  const work = (key: number) => {
    runs++;
    if (key % 50 === 0) throw failure;
    return { key };
  };
  await Promise.all(
    Array.from({ length: 256 }, async () => {
      while (next < KEYS) {
        const key = next++;
        await service
          .run({ scope: 'flood', key }, () => work(key))
          .catch((error) => expect(error).toBe(failure));
        if (key === Math.floor(KEYS / 2)) heldMidway = await held();
        // The memory backend never waits for I/O, and its sweep needs the event loop.
        if (key % 10 === 0) await new Promise(setImmediate);
      }
    }),
  );
  expect(runs).toBe(KEYS);
  expect(heldMidway).toBeGreaterThan(0);
  await eventually(async () => expect(await held()).toBe(0), 60_000);
  await app.close();
}

describe('MemoryBackend', () => {
  test(
    `shrinks back by itself after ${KEYS} keys`,
    async () => {
      const backend = new MemoryBackend({ maxBytes: 2 ** 30 });
      await floodAndEbb(backend, async () => backend.size);
    },
    TIMEOUT_MS,
  );

  test('when full refuses new keys with a 503, and drops no live record', async () => {
    const backend = new MemoryBackend({ maxBytes: 50_000 });
    const { service } = await startApp({ options: { backend } });
    const ran: number[] = [];
    const pay = (key: number) =>
      service.run({ scope: 'pay', key }, () => ran.push(key)).catch((error) => error.getStatus());
    const payAll = async () => {
      const answers: number[] = [];
      for (let key = 0; key < 300; key++) answers.push(await pay(key));
      return answers;
    };

    const first = await payAll();
    const admitted = first.indexOf(503);
    expect(admitted).toBeGreaterThan(50);
    expect(first.slice(admitted)).toEqual(Array(300 - admitted).fill(503));
    expect(await payAll()).toEqual(first);
    expect(ran).toHaveLength(admitted);
  });
});

SERVERS.ioredis.describeOwn('Redis', () => {
  test(
    `shrinks back by itself after ${KEYS} keys`,
    async () => {
      const server = await startRedis();
      const { backend, close } = await openStore({
        driver: 'ioredis',
        url: server.url,
        space: 'a',
      });
      try {
        await floodAndEbb(backend, () => server.command('DBSIZE'));
      } finally {
        await close();
        await server.stop();
      }
    },
    TIMEOUT_MS,
  );
});

SERVERS.pg.describeOwn('The PostgreSQL tables', () => {
  test(
    `shrink back by themselves after ${KEYS} keys`,
    async () => {
      const server = await startPostgres();
      const { backend, close } = await openStore({ driver: 'pg', url: server.url, space: 'a' });
      const rows = `SELECT (SELECT count(*) FROM a.idempotency_keys)
        + (SELECT count(*) FROM a.idempotency_keys_renewals) AS held`;
      try {
        await floodAndEbb(backend, async () => Number((await server.query(rows))[0].held));
      } finally {
        await close();
        await server.stop();
      }
    },
    TIMEOUT_MS,
  );
});
