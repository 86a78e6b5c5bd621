import assert from 'node:assert/strict';
import { readFileSync, statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { migrationSql } from '../../../src/backends/sqlite/index.js';
import { statementsFor } from '../../../src/backends/sqlite/records.js';
import { Schema } from '../../../src/backends/sqlite/schema.js';
import { NothingWritten } from '../../../src/core/backend.js';
import { backendContract } from '../../../src/testing/contract/contract.js';
import { eventually } from '../../support/eventually.js';
import { file, isBuiltIn, open, started, valueOf } from './driver.js';
import { claimOf, idOf } from './records.js';

const RESULT = Buffer.from('paid');
const MB = 1024 * 1024;
const many = (length, each) => Promise.all(Array.from({ length }, (_, index) => each(index)));
const refusal = (reason) => (error) =>
  error instanceof NothingWritten && reason.test(error.message);

async function save(backend, key, result = RESULT, settings = {}) {
  assert.equal(await backend.claim(claimOf(key, 'owner', settings)), undefined);
  assert.ok(await backend.finish(idOf(key), 'owner', result));
}

const replay = async (backend, key) => (await backend.claim(claimOf(key, 'retry'))).result;

async function inWal(context = {}, options = {}) {
  const database = open();
  database.exec('PRAGMA journal_mode = WAL; CREATE TABLE orders (id)');
  return { database, backend: await started(database, options, context) };
}

export const CHECKS = {
  async 'it keeps the contract when rows come as arrays of BigInts'() {
    const database = open({ readBigInts: true, returnArrays: true });
    database.defaultSafeIntegers?.(true);
    database.exec('PRAGMA journal_mode = WAL');
    const backend = await started(database, { cleanupIntervalMs: 50 });
    await many(8, async (lane) => {
      for (const check of backendContract.filter((_, index) => index % 8 === lane)) {
        await check.run(backend).catch((cause) => assert.fail(`${check.name}: ${cause}`));
      }
    });
  },

  async 'the writes of one turn share a commit, and a replay makes none'() {
    const database = open();
    const backend = await started(database);
    // Without WAL, the file's header counts the commits.
    const commits = () => readFileSync(file).readUInt32BE(24);
    const before = commits();
    await many(100, (key) => save(backend, key));
    await many(100, (key) => replay(backend, key));
    assert.equal(commits() - before, 2);
  },

  async "it commits durably, and leaves the app's settings as they are at each call"() {
    const { database, backend } = await inWal();
    const levels: number[] = [];
    database.function('note', (level) => levels.push(level));
    database.exec(`CREATE TEMP TRIGGER spy AFTER INSERT ON main.idempotency_keys
      BEGIN SELECT note(synchronous) FROM pragma_synchronous; END`);
    for (const setting of [0, 1, 2]) {
      database.exec(`PRAGMA synchronous = ${setting}; PRAGMA busy_timeout = ${setting * 700}`);
      await save(backend, setting);
      assert.equal(valueOf(database, 'PRAGMA synchronous'), setting);
      assert.equal(valueOf(database, 'PRAGMA busy_timeout'), setting * 700);
    }
    assert.deepEqual(levels, [3, 3, 3]);
  },

  async "a write waits for the app's transaction, and survives its rollback"() {
    const { database, backend } = await inWal();
    await save(backend, 'old');
    database.exec('BEGIN; INSERT INTO orders VALUES (1)');
    const claim = backend.claim(claimOf('new'));
    assert.deepEqual(await replay(backend, 'old'), RESULT);
    assert.equal(await Promise.race([claim, sleep(50, 'waits')]), 'waits');
    database.exec('ROLLBACK');
    assert.equal(await claim, undefined);
    assert.equal(valueOf(open(), 'SELECT count(*) FROM idempotency_keys'), 2);
    assert.equal(valueOf(database, 'SELECT count(*) FROM orders'), 0);
  },

  async "a write waits for the app's unfinished INSERT … RETURNING, and does not undo it"() {
    const { database, backend } = await inWal();
    const rows = database.prepare('INSERT INTO orders VALUES (1), (2) RETURNING id').iterate();
    rows.next();
    const claim = backend.claim(claimOf('new'));
    assert.equal(await Promise.race([claim, sleep(50, 'waits')]), 'waits');
    assert.equal(Array.from(rows).length, 1);
    assert.equal(await claim, undefined);
    assert.equal(valueOf(open(), 'SELECT count(*) FROM orders'), 2);
  },

  async 'a save that waits for longer than the lease keeps the lease'() {
    const { database, backend } = await inWal();
    await backend.claim(claimOf('slow', 'owner', { leaseMs: 1500 }));
    database.exec('BEGIN IMMEDIATE');
    const saved = backend.finish(idOf('slow'), 'owner', RESULT);
    await sleep(1700);
    assert.equal((await (await started()).read(idOf('slow')))!.leaseHeld, true);
    database.exec('COMMIT');
    assert.ok(await saved);
  },

  async 'a lease that was renewed in a file can be ended, and one that has lapsed is not renewed there'() {
    const { database, backend } = await inWal();
    await backend.claim(claimOf('ended'));
    await backend.claim(claimOf('lapsed', 'owner', { leaseMs: 1 }));
    // A repeated claim leaves the lease as it is.
    await backend.claim(claimOf('lapsed'));
    await eventually(async () =>
      assert.ok(await (await started()).takeOver(idOf('lapsed'), 'owner', 'heir', 60_000)),
    );
    database.exec('BEGIN');
    const late = backend.renew(idOf('lapsed'), 'owner', 60_000);
    assert.ok(await backend.renew(idOf('ended'), 'owner', 60_000));
    database.exec('COMMIT');
    assert.equal(await late, false);
    assert.ok(await backend.renew(idOf('ended'), 'owner', 0));
    assert.equal((await backend.read(idOf('ended')))!.leaseHeld, false);
  },

  async 'a locked file holds up neither the event loop nor a replay, and a claim is told why it fails'() {
    const { backend } = await inWal({ storeTimeoutMs: 1000 });
    await save(backend, 'old');
    // In this very process, so SQLite's own wait would last for the whole busy timeout.
    const other = open();
    other.exec('BEGIN IMMEDIATE');
    const before = performance.eventLoopUtilization();
    const refused = many(300, (key) =>
      assert.rejects(backend.claim(claimOf(key)), refusal(/locked.*Another connection/)),
    );
    assert.deepEqual(await replay(backend, 'old'), RESULT);
    await refused;
    assert.ok(performance.eventLoopUtilization(before).active < 20_000);
    other.close();
  },

  async 'a flood of calls on a locked file is cut off, and saves still find room'() {
    const { backend } = await inWal();
    await backend.claim(claimOf('running'));
    const other = open();
    other.exec('BEGIN IMMEDIATE');
    const flood = Array.from({ length: 20_001 }, (_, key) => backend.claim(claimOf(key)));
    const saved = backend.finish(idOf('running'), 'owner', RESULT);
    await assert.rejects(Promise.race(flood), refusal(/20000 calls are waiting/));
    other.exec('COMMIT');
    assert.ok(await saved);
  },

  async 'a read-only database replays, and refuses a new key with the remedy'() {
    await save(await started(), 'old');
    const backend = await started(open(isBuiltIn ? { readOnly: true } : { readonly: true }));
    const fresh = assert.rejects(backend.claim(claimOf('new')), refusal(/for writing/));
    assert.deepEqual(await replay(backend, 'old'), RESULT);
    await fresh;
  },

  async 'a result for which there is no room fails alone'() {
    const { database, backend } = await inWal();
    await many(3, (key) => backend.claim(claimOf(key)));
    database.exec('PRAGMA max_page_count = 50');
    const finish = (key, result) => backend.finish(idOf(key), 'owner', result);
    const [first, large, last] = [
      finish(0, RESULT),
      finish(1, Buffer.alloc(MB)),
      finish(2, RESULT),
    ];
    await assert.rejects(large, refusal(/full.*Make room/));
    assert.deepEqual([await first, await last], [true, true]);
    assert.deepEqual(await replay(backend, 0), RESULT);
  },

  async 'large results are replayed to 200 callers at once, and are cleaned up'() {
    const { database, backend } = await inWal({}, { cleanupIntervalMs: 50 });
    const results = [0, 1, 2, 3, 4, 5].map((key) => Buffer.alloc(4 * MB, key));
    await many(6, (key) => save(backend, key, results[key]));
    await many(200, async (n) => assert.ok(results[n % 6]!.equals(await replay(backend, n % 6))));
    database.exec('UPDATE idempotency_keys SET expires_at = 1');
    await eventually(() =>
      assert.equal(valueOf(database, 'SELECT count(*) FROM idempotency_keys'), 0),
    );
  },

  async 'an append writes as much to a long label as to a short one'() {
    const { database, backend } = await inWal();
    database.exec('PRAGMA wal_autocheckpoint = 0');
    await backend.claim(claimOf('steps', 'o0'));
    const written: number[] = [];
    for (let step = 0; step < 200; step++) {
      await backend.append(idOf('steps'), `o${step}`, `o${step + 1}`, 60_000, 'x'.repeat(8000));
      written.push(statSync(`${file}-wal`).size);
    }
    assert.ok(written[199]! - written[179]! < 1.5 * (written[20]! - written[0]!));
    await backend.finish(idOf('steps'), 'o200', RESULT);
    assert.equal(valueOf(database, 'SELECT count(*) FROM idempotency_keys_label_parts'), 0);
  },

  async 'no statement scans a table or sorts the records'() {
    const { database } = await inWal();
    for (const sql of Object.values(statementsFor(new Schema()))) {
      const plan = database.prepare(`EXPLAIN QUERY PLAN ${sql.replaceAll('?', '1')}`).all();
      assert.doesNotMatch(JSON.stringify(plan), /SCAN|TEMP B-TREE/, sql);
    }
  },

  async 'start-up makes again what has been dropped or emptied, and keeps the records'() {
    const database = open();
    await save(await started(database), 'old');
    for (const damage of [
      'DELETE FROM idempotency_keys_version',
      'DROP TABLE idempotency_keys_version',
      'DROP TABLE idempotency_keys_label_parts',
      'DROP INDEX idempotency_keys_by_expiry',
    ]) {
      database.exec(damage);
      const backend = await started(database);
      await save(backend, damage);
      assert.deepEqual(await replay(backend, 'old'), RESULT);
    }
    const running = await started(database);
    database.exec('DROP TABLE idempotency_keys');
    await assert.rejects(running.claim(claimOf('new')), refusal(/dropped. Restart/));
    await started(database);
    await save(running, 'new');
  },

  async "start-up refuses a later schema, a stranger's table, and a missing one with migrate: false"() {
    const database = open();
    await assert.rejects(started(database, { migrate: false }), /lacks the table.*migrationSql/);
    database.exec(migrationSql() + migrationSql());
    await save(await started(database, { migrate: false }), 'key');
    database.exec('INSERT INTO idempotency_keys_version VALUES (2); CREATE TABLE theirs (id)');
    await assert.rejects(started(database), /schema version 2.*Upgrade/);
    await assert.rejects(started(database, { table: 'Theirs' }), /not SqliteBackend's/);
  },

  async 'a database that a restart or a crash would lose is refused in production, and elsewhere works with a warning'() {
    const unjournaled = open();
    unjournaled.exec('PRAGMA journal_mode = MEMORY');
    for (const [database, reason] of [
      [open({}, ':memory:'), /in memory or temporary/],
      [open({}, ''), /in memory or temporary/],
      [unjournaled, /journal_mode = memory/],
    ]) {
      await assert.rejects(started(database), reason);
      const warnings: string[] = [];
      const warn = (message) => warnings.push(message);
      await save(await started(database, {}, { production: false, warn }), 'key');
      assert.match(warnings.join(), reason);
    }
  },
};
