import { expect, test } from '@jest/globals';
import { MongoClient } from 'mongodb';
import { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
import { startApp } from '../../support/app.js';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { latch } from '../../support/latch.js';
import { INSTALL_MONGODB, MONGOD, startReplicaSet } from '../../support/mongodb-server.js';

const CALLERS = 16;
const KEYS_EACH = 10;

describeWith(MONGOD, INSTALL_MONGODB)('MongoBackend on three members', () => {
  test('an election with writes in flight loses no reply and runs no key twice', async () => {
    const set = await startReplicaSet();
    // The client's own default would lose writes.
    const client = new MongoClient(set.url, { w: 1 });
    try {
      const orders = await client.db().createCollection('orders');
      const backend = new MongoBackend({ db: client.db() });
      const { service, app } = await startApp({ options: { backend, leaseMs: 20_000 } });
      const primary = await set.primary();
      const underWay = latch();
      const effects: string[] = [];
      let runs = 0;
      const pay = (key: string, transaction: boolean) =>
        service.run({ scope: 'shop', key, payload: {}, transaction }, async (attempt: any) => {
          const run = ++runs;
          if (run === 3 * CALLERS) underWay.open();
          if (transaction) await orders.insertOne({ key, run }, { session: attempt.tx });
          else effects.push(key);
          return run;
        });
      const replies = new Map<string, number>();
      const callers = Array.from({ length: CALLERS }, async (_, caller) => {
        for (let count = 0; count < KEYS_EACH; count++) {
          const key = `${caller % 2 ? 'order' : 'plain'} ${caller} ${count}`;
          replies.set(key, await eventually(() => pay(key, key.startsWith('order')), 90_000));
        }
      });
      await underWay.opened;
      await primary.kill();
      await Promise.all(callers);

      for (const [key, run] of replies) expect(await pay(key, key.startsWith('order'))).toBe(run);
      const rows = await orders.find().toArray();
      expect([...effects, ...rows.map(({ key }) => String(key))].sort()).toEqual(
        [...replies.keys()].sort(),
      );
      for (const { key, run } of rows) expect(replies.get(key)).toBe(run);
      await app.close();
    } finally {
      await client.close();
      await set.stop();
    }
  }, 180_000);
});
