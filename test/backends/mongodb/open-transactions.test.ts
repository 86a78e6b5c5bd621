import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { MongoClient } from 'mongodb';
import { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
import { atOnce, Probe } from '../../../src/testing/contract/probe.js';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { pausedWork } from '../../support/latch.js';
import { INSTALL_MONGODB, MONGOD, startMongo } from '../../support/mongodb-server.js';

describeWith(MONGOD, INSTALL_MONGODB)(
  'a MongoDB transaction that stays open after its save',
  () => {
    let server: Awaited<ReturnType<typeof startMongo>>;
    let client: MongoClient;

    beforeAll(async () => {
      server = await startMongo();
      client = new MongoClient(server.url);
    });
    afterAll(async () => {
      await client.close();
      await server.stop();
    });

    async function withProbe(storeTimeoutMs: number, use: (probe: Probe) => Promise<void>) {
      const backend = new MongoBackend({ db: client.db() });
      const warn = console.warn;
      await backend.start({ production: true, storeTimeoutMs, warn, reportDataLoss: warn });
      await use(new Probe(backend)).finally(() => backend.stop());
    }

    /** As a process would that has died between its save and its commit. */
    async function stall(probe: Probe) {
      const record = await probe.lapsed();
      const pause = pausedWork();
      const committed = probe.backend.transactions!.run(undefined, async (open) => {
        await open.finish(record.id, record.owner, Buffer.from('paid'));
        await pause.run();
      });
      await Promise.race([pause.started, committed]);
      return { record, commit: () => (pause.end(), committed) };
    }

    test("holds up neither a takeover's refusal nor the app's own writes", () =>
      withProbe(40_000, async (probe) => {
        // More than the server lets write at once.
        const stalled = await atOnce(40, () => stall(probe));
        const takeovers = stalled.map(({ record }) => probe.send(record, 'takeOver'));
        expect(await Promise.all(takeovers)).not.toContain(true);
        await client.db().collection('orders').insertOne({ item: 'tea' });

        await Promise.all(stalled.map(({ commit }) => commit()));
        for (const { record } of stalled) {
          expect(String((await probe.backend.read(record.id))?.result)).toBe('paid');
        }
      }));

    test("is rolled back by a takeover, well before the server's own minute is over", () =>
      withProbe(5000, async (probe) => {
        const { record, commit } = await stall(probe);
        await eventually(() => probe.write(record, 'takeOver'), 40_000);
        await expect(commit()).rejects.toThrow();
        expect(await probe.backend.read(record.id)).toMatchObject({ leaseHeld: true });
      }));
  },
);
