import { randomBytes } from 'node:crypto';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openStore } from '../faults/stores.js';
import { startShop } from '../support/shop.js';

const CARD = '4242-4242-4242-4242';
const encryptionKeys = [randomBytes(32).toString('base64')];

/** What somebody with access to the store, and without the keys, can do. */
const RAW_ACCESS = {
  ioredis: {
    async dump(client, space: string) {
      return Buffer.concat(await client.mgetBuffer(await client.keys(`${space}:*`)));
    },
    async swapResults(client, space: string) {
      const keys = (await client.keys(`${space}:*`)).filter((key) => !key.endsWith('}marker'));
      const values: Buffer[] = await client.mgetBuffer(keys);
      const resultAt = (value: Buffer) => 46 + value[45]!;
      for (const [at, own] of values.entries()) {
        const other = values[1 - at]!;
        const parts = [own.subarray(0, resultAt(own)), other.subarray(resultAt(other))];
        await client.set(keys[at], Buffer.concat(parts), 'KEEPTTL');
      }
    },
  },
  pg: {
    async dump(pool, space: string) {
      const { rows } = await pool.query(`SELECT * FROM ${space}.idempotency_keys`);
      return Buffer.concat(
        rows
          .flatMap(Object.values)
          .map((cell) => (Buffer.isBuffer(cell) ? cell : Buffer.from(String(cell)))),
      );
    },
    swapResults: (pool, space: string) =>
      pool.query(`UPDATE ${space}.idempotency_keys own SET result = other.result
        FROM ${space}.idempotency_keys other WHERE other.id <> own.id`),
  },
};

for (const driver of ['ioredis', 'pg'] as const) {
  const { name, shared, describeShared } = SERVERS[driver];
  const raw = RAW_ACCESS[driver];

  describeShared(`encryptionKeys on ${name}`, () => {
    let server: Awaited<ReturnType<typeof shared>>;
    let store: Awaited<ReturnType<typeof openStore>>;
    let space: string;

    beforeAll(async () => void (server = await shared()));
    beforeEach(async () => {
      space = newSpace();
      store = await openStore({ driver, url: server.url, space });
    });
    afterEach(async () => {
      await store.backend.stop?.();
      await store.close();
    });
    afterAll(() => server.stop());

    const open = (options: object) =>
      startShop({
        options: { backend: store.backend, ...options },
        handler({ run, body, request }) {
          request.res.setHeader('x-card', CARD);
          return { run, card: CARD, padding: 'x'.repeat(body.padding ?? 0) };
        },
      });

    test('leaves no body, header or value in the clear', async () => {
      const shop = await open({ encryptionKeys });
      for (const padding of [0, 300_000]) {
        const sent = { key: `k${padding}`, body: { card: CARD, padding } };
        const first = await shop.pay(sent);
        expect(await shop.pay(sent)).toMatchObject({ replayed: true, text: first.text });
      }
      await shop.service.run({ scope: 'pay', key: 'k1', payload: CARD }, () => CARD);
      const sealed = await raw.dump(store.client, space);
      expect(sealed.length).toBeGreaterThan(300_000);
      expect(sealed.includes(CARD)).toBe(false);

      await (await open({})).pay();
      expect((await raw.dump(store.client, space)).includes(CARD)).toBe(true);
    });

    test('refuses a result that was moved to another record, and runs nothing again', async () => {
      const shop = await open({ encryptionKeys });
      for (const key of ['k1', 'k2']) await shop.pay({ key });
      await raw.swapResults(store.client, space);
      for (const key of ['k1', 'k2', 'k1']) {
        expect(await shop.pay({ key })).toMatchObject({ status: 503, code: 'RECORD_UNREADABLE' });
      }
      expect(shop.runs).toBe(2);

      await raw.swapResults(store.client, space);
      expect(await shop.pay({ key: 'k2' })).toMatchObject({ replayed: true, json: { run: 2 } });
    });
  });
}
