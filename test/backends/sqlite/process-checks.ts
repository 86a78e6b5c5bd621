import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { eventually } from '../../support/eventually.js';
import { file, open, peer, started, valueOf } from './driver.js';
import { claimOf, idOf } from './records.js';

const inBothModes = (name, check) =>
  Object.fromEntries(
    ['wal', 'delete'].map((mode) => [
      `${name} (journal_mode ${mode})`,
      async () => {
        const database = open();
        database.exec(`PRAGMA journal_mode = ${mode}; CREATE TABLE orders (id)`);
        await check(database);
      },
    ]),
  );

export const PROCESS_CHECKS = {
  ...inBothModes('four processes start at once, and each key has one winner', async () => {
    const peers = ['a', 'b', 'c', 'd'].map((name) => peer('race', name, '200'));
    await Promise.all(peers.map((it) => it.until(1)));
    for (const it of peers) it.go();
    const lines = await Promise.all(peers.map((it) => it.lines));
    const won = lines.flatMap((its) => its.slice(1).map(Number)).toSorted((a, b) => a - b);
    assert.deepEqual(won, [...Array(200).keys()]);
  }),

  ...inBothModes('kill -9 loses no confirmed write', async (database) => {
    const lines: string[] = [];
    for (const round of [1, 2]) {
      const peers = ['a', 'b'].map((name) => peer('write', name + round));
      await Promise.all(peers.map((it) => it.until(100 * round)));
      lines.push(...(await Promise.all(peers.map((it) => it.kill()))).flat());
    }
    const backend = await started(database);
    const checks = lines.map(async (line) => {
      const [what, key] = line.split(' ');
      const record = await backend.read(idOf(key));
      assert.ok(record, line);
      if (what === 'saved') assert.deepEqual(record.result, Buffer.alloc(5000, key));
    });
    await Promise.all(checks);
    assert.equal(valueOf(database, 'PRAGMA integrity_check'), 'ok');
  }),

  ...inBothModes(
    'calls get through beside a writer that pauses for only a millisecond',
    async (database) => {
      const backend = await started(database);
      await peer('hog', 'BEGIN EXCLUSIVE').until(1);
      for (const key of [1, 2, 3]) assert.equal(await backend.claim(claimOf(key)), undefined);
    },
  ),

  ...inBothModes('calls get through beside readers that overlap', async (database) => {
    const backend = await started(database);
    const readers = [1, 2].map(() => peer('hog', 'BEGIN; SELECT * FROM orders'));
    await Promise.all(readers.map((it) => it.until(1)));
    for (const key of [1, 2, 3]) assert.equal(await backend.claim(claimOf(key)), undefined);
  }),

  async 'calls get through beside another backend that commits without a break'() {
    const database = open({ timeout: 0 });
    database.exec('PRAGMA journal_mode = WAL; CREATE TABLE orders (id)');
    const backend = await started(database);
    await peer('claimSlowly').until(1);
    for (const key of [1, 2, 3]) assert.equal(await backend.claim(claimOf(key)), undefined);
  },

  async "a lease outlasts its owner's long transaction, and ends with its process"() {
    const database = open();
    database.exec('PRAGMA journal_mode = WAL; CREATE TABLE orders (id)');
    const backend = await started(database, { cleanupIntervalMs: 20 });
    const id = idOf('long');
    // It only reads, so nothing but the lease keeps this process from taking over.
    const owner = peer('renewInTransaction', '1500', 'BEGIN; SELECT * FROM orders');
    await owner.until(20);
    assert.equal(await backend.takeOver(id, 'owner', 'heir', 1000), false);
    assert.deepEqual(await backend.listLapsed(10), { records: [] });
    assert.deepEqual(new Set(await owner.kill()), new Set(['true']));

    await eventually(async () => assert.ok(await backend.takeOver(id, 'owner', 'heir', 1000)));
    await eventually(() => assert.deepEqual(readdirSync(`${file}-idempotency_keys-leases`), []));
  },
};
