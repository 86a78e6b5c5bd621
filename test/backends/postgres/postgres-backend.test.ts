import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { migrationSql, PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { pausedWork } from '../../support/latch.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../../support/postgres-server.js';
import { newClaim, useDatabase } from './database.js';

const RESULT = Buffer.from('201 paid');
const LONG_TEXT = 'x'.repeat(5000);
const REVISION_1 = readFileSync(new URL('revision-1.sql', import.meta.url), 'utf8');

test.each([
  [{}, /needs a pool/],
  [new pg.Pool(), /new PostgresBackend\({ pool }\)/],
  ['postgres://me:secret@db', /^[^@]*new PostgresBackend\({ pool }\)[^@]*$/],
  [{ pool: new pg.Client() }, /pool must be a Pool/],
  [{ pool: 'postgres://me:secret@db' }, /connection string\.$/],
  [{ pool: new pg.Pool(), table: 'x'.repeat(51) }, /table must be a name of 1 to 50 bytes/],
  [{ pool: new pg.Pool(), schema: '$$; DROP' }, /schema must be a name/],
  [{ pool: new pg.Pool(), tableName: 'keys' }, /has no option 'tableName'/],
  [{ pool: new pg.Pool(), adapter: {} }, /adapter must be a transaction adapter/],
])('PostgresBackend names a wrong option (%#)', (options, message) => {
  expect(() => new PostgresBackend(options as any)).toThrow(message);
});

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('PostgresBackend', () => {
  const database = useDatabase();
  const records = () => `${database.schema}.idempotency_keys`;
  const count = async (table: string) =>
    Number((await database.query(`SELECT count(*) FROM ${table}`))[0].count);

  async function claimWithParts(backend: PostgresBackend, given = {}) {
    const claim = newClaim(given);
    await backend.claim(claim);
    await backend.append(claim.id, claim.owner, 'next', 60_000, LONG_TEXT);
    return claim;
  }

  describe('at start-up', () => {
    test.each(['read\\ committed', 'serializable'])(
      'migrates once when eight replicas start together, at %s',
      async (level) => {
        const options = `-c default_transaction_isolation=${level}`;
        const backends = await Promise.all(
          Array.from({ length: 8 }, (_, index) =>
            database.start({ pool: database.pool({ options }), table: `keys${index % 2}` }),
          ),
        );
        const claim = newClaim();
        const answers = await Promise.all(
          backends.map((backend) => backend.claim(newClaim({ id: claim.id }))),
        );
        expect(answers.filter((record) => !record)).toHaveLength(2);
        expect(await database.query(`TABLE ${database.schema}.keys0_version`)).toEqual([
          { version: 1 },
        ]);
      },
    );

    test('keeps the records of an earlier start', async () => {
      const claim = newClaim();
      await (await database.start()).claim(claim);
      expect(await (await database.start()).read(claim.id)).toMatchObject({ owner: claim.owner });
    });

    test('refuses a newer schema', async () => {
      await database.start();
      await database.query(`UPDATE ${records()}_version SET version = 99`);
      await expect(database.start()).rejects.toThrow(/version 99.*Upgrade/);
    });

    test('works on later routines that still serve it, and leaves them in place', async () => {
      await database.start();
      await database.query(
        `CREATE OR REPLACE FUNCTION ${records()}_revision() RETURNS integer LANGUAGE sql AS 'SELECT 99'`,
      );
      await database.query(migrationSql({ schema: database.schema }));
      expect(await (await database.start()).claim(newClaim())).toBeUndefined();
      expect(await database.query(`SELECT ${records()}_revision() n`)).toEqual([{ n: 99 }]);
    });

    test("leaves another's table of the same name alone", async () => {
      await database.query(
        `CREATE SCHEMA ${database.schema}; CREATE TABLE ${records()} AS SELECT 7 n`,
      );
      await expect(database.start()).rejects.toThrow(/already exists. Choose another/);
      expect(await database.query(`TABLE ${records()}`)).toEqual([{ n: 7 }]);
    });

    test('with migrate: false needs migrationSql(), and then no right to create', async () => {
      const { schema } = database;
      await expect(database.start({ migrate: false })).rejects.toThrow(
        /Run the SQL of migrationSql/,
      );
      await database.query(`BEGIN; ${migrationSql({ schema })} ${migrationSql({ schema })} COMMIT`);
      await database.query(`CREATE ROLE ${schema};
        GRANT USAGE ON SCHEMA ${schema} TO ${schema};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema} TO ${schema}`);
      try {
        const pool = database.pool({ options: `-c role=${schema}` });
        const backend = await database.start({ pool, migrate: false });
        const claim = newClaim();
        await backend.claim(claim);
        expect(await backend.renew(claim.id, claim.owner, 1000)).toBe(true);
        expect(await backend.finish(claim.id, claim.owner, RESULT)).toBe(true);
      } finally {
        await database.query(`DROP OWNED BY ${schema}; DROP ROLE ${schema}`);
      }
    });

    test('accepts the longest table name', async () => {
      const backend = await database.start({ table: 'x'.repeat(50) });
      expect(await backend.claim(newClaim())).toBeUndefined();
    });
  });

  describe('on a schema of revision 1', () => {
    const installRevision1 = () =>
      database.query(REVISION_1.replaceAll(/(?<=["'])released(?=["'])/g, database.schema));

    /** One call to the batch procedure, as revision 1 writes it. */
    async function callAsRevision1(item: string, bytes: Buffer) {
      const sql = `CALL ${records()}_batch('{}', '{}', $1, $2, NULL)`;
      return (await database.query(sql, [`{"(${item},0,${bytes.length})"}`, bytes]))[0].answers;
    }

    test('upgrades it when replicas and migration tools start together', async () => {
      await installRevision1();
      await expect(database.start({ migrate: false })).rejects.toThrow(/Run the SQL/);
      const migrate = () => database.query(migrationSql({ schema: database.schema }));
      await Promise.all([migrate(), database.start(), migrate(), database.start()]);

      const backend = await database.start({ migrate: false });
      const claim = newClaim({ label: 'a' });
      await backend.claim(claim);
      expect(await backend.append(claim.id, claim.owner, 'next', 0, 'b')).toBe(true);
      expect(await backend.read(claim.id)).toMatchObject({ owner: 'next', label: 'ab' });
    });

    test('lets a replica of revision 1 start after the upgrade, which undoes nothing', async () => {
      await installRevision1();
      await database.start();
      await installRevision1();
      expect(await database.query(`TABLE ${records()}_version`)).toEqual([{ version: 1 }]);
      await database.start({ migrate: false });
    });

    test("gives the app's role the same rights on the table that the upgrade adds", async () => {
      const { schema } = database;
      await installRevision1();
      await database.query(`CREATE ROLE ${schema};
        GRANT USAGE ON SCHEMA ${schema} TO ${schema};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema} TO ${schema}`);
      try {
        await database.query(migrationSql({ schema }));
        const pool = database.pool({ options: `-c role=${schema}` });
        const backend = await database.start({ pool, migrate: false });
        const { id } = await claimWithParts(backend);
        expect(await backend.read(id)).toMatchObject({ label: LONG_TEXT });
        expect(await backend.release(id, 'next')).toBe(true);
      } finally {
        await database.query(`DROP OWNED BY ${schema}; DROP ROLE ${schema}`);
      }
    });

    test('gives a caller of revision 1 no short page, which it would take for the last', async () => {
      const backend = await database.start();
      const label = 'x'.repeat(3_000_000);
      for (let at = 0; at < 3; at++) await backend.claim(newClaim({ label, leaseMs: 0 }));
      const sql = `CALL ${records()}_batch('{}', '{}', '{"(list,0,,0,,,,,0,3)"}', '', NULL)`;
      const [{ answers }] = await database.query(sql);
      const labels = answers.split('|').map((row) => atob(row.split(',')[5]).length);
      expect(labels).toEqual(Array(3).fill(label.length));
    });

    test('lets a caller of revision 1 save in a transaction, and replace the result', async () => {
      await installRevision1();
      const backend = await database.start();
      const { id, owner } = newClaim();
      await backend.claim(newClaim({ id, owner }));
      await database.query(`BEGIN;
        DECLARE idempotency_guard CURSOR WITH HOLD FOR SELECT ${records()}_guard();
        SELECT ${records()}_save('${id}', '${owner}', 'first', '5000');
        COMMIT`);
      expect(await backend.read(id)).toMatchObject({ result: Buffer.from('first') });

      expect(await callAsRevision1(`replace,${id},${owner},operator,,,,`, RESULT)).toBe('yes');
      expect(await backend.read(id)).toMatchObject({ owner: 'operator', result: RESULT });
    });
  });

  describe('with a long label', () => {
    const parts = () => count(`${records()}_label_parts`);
    const BRIEF = { ttlMs: 1, keepMs: 1 };
    const finishInTransaction = (backend: PostgresBackend, id: string) =>
      backend.transactions.run(undefined, async (open) => {
        expect(await open.finish(id, 'next', RESULT)).toBe(true);
      });

    test.each<[string, (backend: PostgresBackend, id: string) => Promise<unknown>]>([
      ['a finish', (backend, id) => backend.finish(id, 'next', RESULT)],
      [
        'a finish in a batch',
        (backend, id) => Promise.all([backend.finish(id, 'next', RESULT), backend.read(id)]),
      ],
      ['a release', (backend, id) => backend.release(id, 'next')],
      [
        'a new claim',
        (backend, id) => backend.renew(id, 'next', 0).then(() => backend.claim(newClaim({ id }))),
      ],
    ])('deletes the parts with %s', async (_, end) => {
      const backend = await database.start();
      const { id } = await claimWithParts(backend, BRIEF);
      expect(await parts()).toBe(1);
      await end(backend, id);
      expect(await parts()).toBe(0);
    });

    test('deletes the parts of expired records, also after a finish in a transaction', async () => {
      const backend = await database.start();
      await backend.renew((await claimWithParts(backend, BRIEF)).id, 'next', 0);
      await finishInTransaction(backend, (await claimWithParts(backend, BRIEF)).id);
      const live = await claimWithParts(backend);
      await database.start({ cleanupIntervalMs: 20 });
      await eventually(async () => expect(await count(records())).toBe(1));
      expect(await parts()).toBe(1);
      expect(await backend.read(live.id)).toMatchObject({ label: LONG_TEXT });
    });

    test('shows no text of a record that was deleted by hand', async () => {
      const backend = await database.start();
      const { id } = await claimWithParts(backend);
      await database.query(`DELETE FROM ${records()}`);
      await claimWithParts(backend, { id });
      expect(await backend.read(id)).toMatchObject({ label: LONG_TEXT });
    });

    test.each(['append', 'finish'])(
      'takes no predicate lock beyond its own row to %s',
      async (write) => {
        const backend = await database.start();
        const { id } = await claimWithParts(backend);
        await backend.transactions.run('serializable', async (open) => {
          const { rows } = await (open.tx as pg.PoolClient).query('SELECT pg_backend_pid() AS pid');
          const counted =
            write === 'append'
              ? open.append(id, 'next', 'last', LONG_TEXT)
              : open.finish(id, 'next', RESULT);
          expect(await counted).toBe(true);
          const locks = await database.query('SELECT mode, locktype FROM pg_locks WHERE pid = $1', [
            rows[0].pid,
          ]);
          expect(locks).toContainEqual({ mode: 'RowExclusiveLock', locktype: 'relation' });
          // Some versions of the server lock the one row that an upsert has found.
          const predicateLocks = locks.filter(({ mode }) => mode === 'SIReadLock');
          expect(['', 'tuple']).toContain(predicateLocks.map(({ locktype }) => locktype).join());
        });
      },
    );

    test('commits nothing of a transaction that appends twice', async () => {
      const backend = await database.start();
      const { id } = await claimWithParts(backend);
      const ran = backend.transactions.run(undefined, async (open) => {
        await open.append(id, 'next', 'second', 'a');
        await open.append(id, 'second', 'third', 'b');
      });
      await expect(ran).rejects.toThrow('idempotency_guard');
      expect(await backend.read(id)).toMatchObject({ owner: 'next', label: LONG_TEXT });
    });
  });

  describe('in batches', () => {
    test('sends one statement for a turn, and writes nothing for a replay', async () => {
      const pool = database.pool();
      const backend = await database.start({ pool });
      let statements = 0;
      pool.on('acquire', () => statements++);
      const claims = Array.from({ length: 100 }, () => newClaim());
      await Promise.all(claims.map((claim) => backend.claim(claim)));
      await Promise.all(claims.map(({ id, owner }) => backend.finish(id, owner, RESULT)));
      expect(statements).toBe(2);

      const rowVersions = () =>
        database.query(`SELECT ctid, xmin, xmax FROM ${records()} ORDER BY id`);
      const before = await rowVersions();
      const replays = await Promise.all(claims.map(({ id }) => backend.claim(newClaim({ id }))));
      expect(replays.map((record) => record?.result)).toEqual(claims.map(() => RESULT));
      expect(statements).toBe(3);
      expect(await rowVersions()).toEqual(before);
    });

    test('fails only the bad items', async () => {
      const backend = await database.start();
      const claims = Array.from({ length: 50 }, () => newClaim());
      claims[7]!.version = 2 ** 40;
      claims[20]!.ttlMs = NaN;
      claims[33]!.owner = 'a,,,,,,,)","(release';
      const answers = await Promise.allSettled(claims.map((claim) => backend.claim(claim)));
      const failed = answers.flatMap(({ status }, index) => (status === 'rejected' ? [index] : []));
      expect(failed).toEqual([7, 20, 33]);
      expect(await count(records())).toBe(47);
    });

    test('grants each id once when replicas claim the same ids in opposite orders', async () => {
      const [one, other] = [await database.start(), await database.start()];
      for (let round = 0; round < 5; round++) {
        const ids = Array.from({ length: 120 }, () => newClaim().id);
        const answers = await Promise.all([
          ...ids.map((id) => one.claim(newClaim({ id }))),
          ...ids.toReversed().map((id) => other.claim(newClaim({ id }))),
        ]);
        expect(answers.filter((record) => !record)).toHaveLength(120);
      }
    });

    test('is not held up by an owner that stalls between its save and COMMIT', async () => {
      const backend = await database.start();
      const [stalled, other] = [newClaim({ leaseMs: 0 }), newClaim()];
      await backend.claim(stalled);
      const paused = pausedWork();
      const committed = backend.transactions.run(undefined, async (transaction) => {
        await transaction.finish(stalled.id, stalled.owner, RESULT);
        await paused.run();
      });
      await paused.started;

      const released = backend.release(stalled.id, stalled.owner);
      expect(
        await Promise.all([
          backend.claim(other),
          backend.claim(newClaim({ id: stalled.id })),
          backend.takeOver(stalled.id, stalled.owner, 'next', 1000),
        ]),
      ).toMatchObject([undefined, { owner: stalled.owner }, false]);
      paused.end();
      await committed;
      expect(await released).toBe(false);
      expect(await backend.read(stalled.id)).toMatchObject({ result: RESULT });
    });

    test.each(['finish', 'append'])(
      'leaves a pool of one to other keys while a lone %s is locked out',
      async (write) => {
        const pool = database.pool({ max: 1 });
        const backend = await database.start({ pool });
        const { id, owner } = newClaim();
        await backend.claim(newClaim({ id, owner }));
        const stalled = await database.pool().connect();
        await stalled.query(`BEGIN; SELECT FROM ${records()} FOR UPDATE`);
        const errors: unknown[] = [];
        pool.once('acquire', (client: any) =>
          client.connection.on('errorMessage', ({ code }) => errors.push(code)),
        );
        let statements = 0;
        pool.on('release', () => statements++);

        const written =
          write === 'finish'
            ? backend.finish(id, owner, RESULT)
            : backend.append(id, owner, 'next', 1000, 'a');
        await eventually(() => expect(statements).toBeGreaterThan(3));
        const other = await backend.claim(newClaim());
        stalled.release(true);
        expect([other, await written]).toEqual([undefined, true]);
        // Only its first try has waited for the lock.
        expect(errors).toEqual(['55P03']);
      },
    );

    test.each([1, 5])("replaces a renewal's lease with an append's, %i at once", async (calls) => {
      const backend = await database.start();
      const claims = Array.from({ length: calls }, () => newClaim({ label: 'a' }));
      const forEach = (call) => Promise.all(claims.map(call));
      await forEach((claim) => backend.claim(claim));
      await forEach(({ id, owner }) => backend.renew(id, owner, 600_000));
      await forEach(({ id, owner }) => backend.append(id, owner, 'next', 0, 'b'));
      expect(await forEach(({ id }) => backend.read(id))).toMatchObject(
        claims.map(() => ({ owner: 'next', label: 'ab', leaseHeld: false })),
      );
      expect(await count(`${records()}_renewals`)).toBe(0);
    });

    test('gives each append of a mixed batch its own answer', async () => {
      const backend = await database.start();
      const claims = Array.from({ length: 4 }, () => newClaim({ owner: 'first' }));
      await Promise.all(claims.map((claim) => backend.claim(claim)));
      const [short, long, lost, contested] = claims;
      const answers = await Promise.all([
        backend.renew(lost!.id, 'first', 1000),
        backend.append(short!.id, 'first', 'next', 1000, 'a'),
        backend.append(long!.id, 'first', 'next', 1000, LONG_TEXT),
        backend.append(lost!.id, 'stranger', 'next', 1000, 'a'),
        backend.append(contested!.id, 'first', 'one', 1000, 'one'),
        backend.append(contested!.id, 'first', 'two', 1000, 'two'),
      ]);
      expect(answers.slice(0, 4)).toEqual([true, true, true, false]);
      expect(answers[4]).toBe(!answers[5]);
      const read = await Promise.all(claims.map(({ id }) => backend.read(id)));
      expect(read).toMatchObject(
        ['a', LONG_TEXT, '', answers[4] ? 'one' : 'two'].map((label) => ({ label })),
      );
    });

    test.each([1, 5])('scans no table that was small when analyzed, %i at once', async (calls) => {
      const pool = database.pool({ max: 1 });
      const backend = await database.start({ pool });
      const { id, owner } = newClaim();
      await backend.claim(newClaim({ id, owner }));
      await backend.renew(id, owner, 60_000);
      await pool.query(`ANALYZE ${records()}, ${records()}_renewals`);
      const scans = async () => {
        await pool.query('SELECT pg_stat_force_next_flush()');
        const sql = 'SELECT relname, seq_scan FROM pg_stat_user_tables WHERE schemaname = $1';
        return (await pool.query(`${sql} ORDER BY 1`, [database.schema])).rows;
      };
      const before = await scans();
      const claims = Array.from({ length: calls }, () => newClaim());
      const forEach = (call) => Promise.all(claims.map(call));
      await forEach((claim) => backend.claim(claim));
      await forEach(({ id, owner }) => backend.append(id, owner, 'next', 1000, 'a'));
      await forEach(({ id }) => backend.finish(id, 'next', RESULT));
      await forEach(({ id }) => backend.claim(newClaim({ id })));
      expect(await scans()).toEqual(before);
    });

    test('is not held up by claims that a stalled replica has not committed', async () => {
      const backend = await database.start({}, 5000);
      const blocked = Array.from({ length: 30 }, () => newClaim());
      const stalled = await database.pool().connect();
      await stalled.query('BEGIN');
      await stalled.query(
        `INSERT INTO ${records()} SELECT 0, 0, 0, 0, 1, unnest($1::text[]), '', 'stalled', ''`,
        [blocked.map(({ id }) => id)],
      );
      const [running, fresh] = [newClaim(), newClaim()];
      await backend.claim(running);

      const waiting = Promise.allSettled(blocked.map((claim) => backend.claim(claim)));
      const others = await Promise.allSettled([
        backend.claim(fresh),
        backend.claim(newClaim({ id: running.id })),
        backend.renew(running.id, running.owner, 60_000),
      ]);
      const written = await count(records());
      stalled.release(true);
      expect(others).toMatchObject([
        { status: 'fulfilled', value: undefined },
        { value: { owner: running.owner } },
        { value: true },
      ]);
      expect(written).toBe(2);
      expect(await waiting).toEqual(blocked.map(() => ({ status: 'fulfilled', value: undefined })));
      expect(await count(records())).toBe(32);
    });

    test('replays more bytes at once than one answer holds', async () => {
      const backend = await database.start();
      const result = Buffer.alloc(5 * 1024 * 1024, 'large');
      const claim = newClaim();
      await backend.claim(claim);
      await backend.finish(claim.id, claim.owner, result);
      const replays = await Promise.all(Array.from({ length: 7 }, () => backend.read(claim.id)));
      expect(replays.map((record) => record?.result?.equals(result))).toEqual(Array(7).fill(true));
    });

    test.each(['synchronous_commit=off', 'client_min_messages=error'])(
      'grants a lone claim once in a session with %s',
      async (setting) => {
        const backend = await database.start({ pool: database.pool({ options: `-c ${setting}` }) });
        const claim = newClaim();
        expect(await backend.claim(claim)).toBeUndefined();
        expect(await backend.claim(newClaim({ id: claim.id }))).toMatchObject({
          owner: claim.owner,
        });
      },
    );

    test.each([
      ['BEGIN', 1],
      ['BEGIN', 3],
      ['BEGIN; SELECT 1 / 0', 1],
    ])('commits claims on a connection that the app gave back after %s (%d)', async (sql, n) => {
      const pool = database.pool({ max: 1 });
      const backend = await database.start({ pool });
      const client = await pool.connect();
      await client.query(sql).catch(() => undefined);
      client.release();

      const claims = Array.from({ length: n }, () => backend.claim(newClaim()));
      expect(await Promise.all(claims)).toEqual(Array(n).fill(undefined));
      await pool.query('ROLLBACK');
      expect(await count(records())).toBe(n);
    });

    test('names the cause if every connection comes with an open transaction', async () => {
      const pool = database.pool({ max: 1 });
      const backend = await database.start({ pool });
      pool.on('acquire', (client) => void client.query('BEGIN'));
      await expect(backend.claim(newClaim())).rejects.toThrow('Commit or roll back before');
    });

    test('commits synchronously although the app does not', async () => {
      const pool = database.pool({ options: '-c synchronous_commit=off' });
      const backend = await database.start({ pool });
      await database.query(
        `ALTER TABLE ${records()} ADD setting text DEFAULT current_setting('synchronous_commit')`,
      );
      await backend.claim(newClaim());
      await Promise.all([backend.claim(newClaim()), backend.claim(newClaim())]);
      const settings = await database.query(`SELECT DISTINCT setting FROM ${records()}`);
      expect(settings).toEqual([{ setting: 'on' }]);
    });
  });

  test('goes on after the server has ended its idle connections', async () => {
    const pool = database.pool({ application_name: database.schema });
    const backend = await database.start({ pool });
    await database.query(
      'SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1',
      [database.schema],
    );
    await eventually(() => expect(pool.totalCount).toBe(0));
    expect(await backend.claim(newClaim())).toBeUndefined();
  });

  test('refuses a cursor that it did not give', async () => {
    const backend = await database.start();
    await expect(backend.listLapsed(10, "1'; --")).rejects.toThrow('previous page');
  });

  test('deletes expired rows by itself, over several batches, and keeps the live ones', async () => {
    const backend = await database.start();
    const brief = { ttlMs: 1, keepMs: 1 };
    const [leased, unknown, finished] = [
      newClaim(brief),
      newClaim({ leaseMs: 0, ttlMs: 1 }),
      newClaim(),
    ];
    for (const claim of [leased, unknown, finished]) await backend.claim(claim);
    await backend.renew(leased.id, leased.owner, 600_000);
    await backend.finish(finished.id, finished.owner, RESULT);
    await Promise.all(
      Array.from({ length: 3000 }, async (_, index) => {
        const { id, owner } = newClaim();
        await backend.claim(newClaim({ id, owner, ...brief }));
        await (index % 2 ? backend.finish(id, owner, RESULT) : backend.renew(id, owner, 0));
      }),
    );
    expect(await count(records())).toBe(3003);

    await database.start({ cleanupIntervalMs: 20 });
    await eventually(async () => expect(await count(records())).toBe(3));
    expect(await count(`${records()}_renewals`)).toBe(1);
    for (const { id } of [leased, unknown, finished]) expect(await backend.read(id)).toBeDefined();
    expect(database.warnings).toEqual([]);
  });

  test('serves calls while every clean-up is cancelled', async () => {
    const backend = await database.start({ cleanupIntervalMs: 1 });
    await database.query(`
      CREATE FUNCTION ${database.schema}.cancel() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN RAISE query_canceled; END';
      CREATE TRIGGER cancel BEFORE DELETE ON ${records()} EXECUTE FUNCTION ${database.schema}.cancel()`);
    while (database.warnings.length < 20) {
      // From a timer, so that the claim shares its turn with the clean-up.
      await sleep(1);
      expect(await backend.claim(newClaim())).toBeUndefined();
    }
  });

  test('warns when the clean-up fails', async () => {
    await database.start({ cleanupIntervalMs: 20 });
    await database.query(`ALTER TABLE ${records()} RENAME TO gone`);
    await eventually(() => expect(database.warnings[0]).toMatch(/Could not delete expired/));
  });
});
