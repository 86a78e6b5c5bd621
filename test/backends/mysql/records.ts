import { randomBytes } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { NothingWritten } from '../../../src/core/backend.js';
import { eventually } from '../../support/eventually.js';
import { latch } from '../../support/latch.js';
import { claimed, finished, newClaim, newToken, RESULT, type Site } from './servers.js';

const atOnce = <T>(count: number, call: (index: number) => T) =>
  Promise.all(Array.from({ length: count }, (_, index) => call(index)));

export function recordChecks(site: Site) {
  const query = (sql: string) => site.server.query(sql);
  const count = async (from: string) => (await query(`SELECT COUNT(*) AS n FROM ${from}`))[0].n;
  const status = async (name: string) =>
    Number((await query(`SHOW GLOBAL STATUS LIKE '${name}'`))[0].Value);

  test('a lone fresh call takes two round trips, and so does a replay', async () => {
    const { proxy, pool } = await site.proxied();
    const backend = await site.backend({ pool });
    // A connection's first call prepares the statements.
    await finished(backend);
    const before = proxy.requests;
    const { id } = await finished(backend);
    expect(proxy.requests - before).toBe(2);
    expect((await backend.claim(newClaim({ id })))?.result).toEqual(RESULT);
    expect(proxy.requests - before).toBe(4);
  });

  test('a server with no room for a prepared statement still runs a lone call once', async () => {
    const backend = await site.backend({ pool: site.pool() });
    await query('SET GLOBAL max_prepared_stmt_count = 0');
    const { id } = await finished(backend).finally(() =>
      query('SET GLOBAL max_prepared_stmt_count = DEFAULT'),
    );
    expect((await backend.claim(newClaim({ id })))?.result).toEqual(RESULT);
  });

  test('replicas that race for the same keys in large batches grant each once', async () => {
    const backends = await atOnce(3, () => site.backend({ table: 'race' }));
    const ids = Array.from({ length: 400 }, () => newToken());
    const grants = await atOnce(ids.length, async (index) => {
      const granted = await atOnce(3, async (replica) => {
        const claim = newClaim({ id: ids[index] });
        const backend = backends[replica]!;
        return !(await backend.claim(claim)) && backend.finish(claim.id, claim.owner, RESULT);
      });
      return granted.filter(Boolean).length;
    });
    expect(new Set(grants)).toEqual(new Set([1]));
  });

  test("an owner's open transaction holds up neither a duplicate nor the rest of a batch", async () => {
    const backend = await site.backend({ table: 'small', pool: site.pool({ connectionLimit: 2 }) });
    const [held, ...others] = await atOnce(6, () => claimed(backend));
    let renewal;
    await backend.transactions.run(undefined, async (transaction) => {
      await transaction.finish(held!.id, held!.owner, RESULT);
      const duplicate = () => backend.claim(newClaim({ id: held!.id }));
      expect(await duplicate()).toMatchObject({ leaseHeld: true });
      renewal = backend.renew(held!.id, held!.owner, 1000);
      const answers = await Promise.all([
        duplicate(),
        finished(backend),
        ...others.map(({ id, owner }, index) =>
          index % 2 ? backend.release(id, owner) : backend.finish(id, owner, RESULT),
        ),
      ]);
      expect(answers.slice(2)).toEqual([true, true, true, true, true]);
    });
    expect(await renewal).toBe(false);
  });

  test('a write that the server rejects fails alone, and shows no result', async () => {
    const backend = await site.backend({ table: 'picky' });
    await query('ALTER TABLE picky ADD CONSTRAINT picky CHECK (LENGTH(tail) <> 6)');
    const claims = await atOnce(9, () => claimed(backend));
    const secret = Buffer.from('secret');
    const answers = await atOnce(9, (at) =>
      backend.finish(claims[at]!.id, claims[at]!.owner, at ? RESULT : secret).catch((it) => it),
    );
    expect(answers).toEqual([expect.any(NothingWritten), ...Array(8).fill(true)]);
    expect(JSON.stringify(answers[0].cause)).not.toContain(secret.toString('base64'));
  });

  test('200 replays of 4 MB at once are all answered', async () => {
    const [backend, result] = [await site.backend(), randomBytes(4_000_000)];
    const { id } = await finished(backend, result);
    const records = await atOnce(200, () => backend.claim(newClaim({ id })));
    expect(records.every((record) => record?.result?.equals(result))).toBe(true);
  });

  test('what an append writes does not grow with the label, and the parts go with the finish', async () => {
    const backend = await site.backend({ table: 'growing' });
    let { id, owner } = await claimed(backend);
    const traffic = async () => (await status('Bytes_received')) + (await status('Bytes_sent'));
    const appendTwenty = async () => {
      const before = await traffic();
      for (let step = 0; step < 20; step++) {
        await backend.append(id, owner, (owner = newToken(12)), 60_000, 'x'.repeat(8000));
      }
      return (await traffic()) - before;
    };
    const rounds: number[] = [];
    while (rounds.length < 5) rounds.push(await appendTwenty());
    expect(rounds[4]).toBeLessThan(1.2 * rounds[0]!);
    expect((await backend.read(id))!['label']).toHaveLength(800_005);
    await backend.finish(id, owner, RESULT);
    expect(await count('growing_parts')).toBe(0);
  });

  test('a record that has lost its parts fails, and does not run again', async () => {
    const backend = await site.backend({ table: 'lossy' });
    const { id } = await finished(backend, randomBytes(100_000));
    await query('TRUNCATE lossy_parts');
    await expect(backend.claim(newClaim({ id }))).rejects.toThrow('has lost rows');
  });

  test('the clean-up deletes expired and released records with their parts, and no others', async () => {
    const backend = await site.backend({ table: 'swept', cleanupIntervalMs: 20 });
    const large = randomBytes(50_000);
    const kept = await finished(backend, large);
    await claimed(backend, { ttlMs: 1, keepMs: 1 });
    const released = await claimed(backend);
    await backend.release(released.id, released.owner);
    await atOnce(1200, (at) => finished(backend, at < 25 ? large : RESULT, { ttlMs: 1 }));
    await eventually(async () => {
      expect([await count('swept'), await count('swept_parts')]).toEqual([2, 1]);
    });
    expect((await backend.read(kept.id))?.result).toEqual(large);
  });

  test('listing reads no finished record', async () => {
    const backend = await site.backend({ table: 'listed' });
    await atOnce(1000, () => finished(backend));
    await claimed(backend, { leaseMs: 0 });
    const before = await status('Handler_read_next');
    expect((await backend.listLapsed(100)).records).toHaveLength(1);
    expect((await status('Handler_read_next')) - before).toBeLessThan(100);
  });

  test('a read-only server replays, and refuses a new key with the remedy', async () => {
    const { id } = await finished(await site.backend());
    const pool = site.pool();
    pool.on('connection', (connection) => connection.query('SET SESSION TRANSACTION READ ONLY'));
    const backend = await site.backend({ pool });
    const refused = backend.claim(newClaim()).catch((error) => error);
    for (const crowd of [50, 1]) {
      const records = await atOnce(crowd, () => backend.claim(newClaim({ id })));
      expect(records.map((record) => record?.result)).toEqual(Array(crowd).fill(RESULT));
    }
    expect(await refused).toBeInstanceOf(NothingWritten);
    expect((await refused).message).toContain('Point the pool at the primary');
  });

  test.each(['BEGIN', 'SET autocommit = 0'])(
    'a connection that comes back after %s neither hides a claim nor commits the writes on it',
    async (sql) => {
      await query('CREATE TABLE IF NOT EXISTS abandoned (n INT)');
      const pool = site.pool({ connectionLimit: 1 });
      const [backend, other] = [await site.backend({ pool }), await site.backend()];
      const abandon = async () => {
        await pool.query(sql);
        await pool.query('SELECT COUNT(*) FROM idempotency_keys');
        await pool.query('INSERT INTO abandoned VALUES (1)');
      };
      await abandon();
      expect(await other.read((await claimed(backend)).id)).toBeDefined();
      await abandon();
      expect(await backend.read((await claimed(other)).id)).toBeDefined();
      expect(await count('abandoned')).toBe(0);
      const [rows] = await pool.query('SELECT @@autocommit AS setting');
      expect(rows).toEqual([{ setting: sql === 'BEGIN' ? 1 : 0 }]);
    },
  );

  test('a connection that died in the pool costs no call', async () => {
    const { proxy, pool } = await site.proxied();
    const backend = await site.backend({ pool });
    const lost = proxy.strand(() => true);
    const claim = await claimed(backend);
    const lostToo = proxy.strand(() => true);
    await backend.transactions.run(undefined, async (transaction) => {
      await transaction.finish(claim.id, claim.owner, RESULT);
    });
    // The first copy of the claim arrives after all.
    (await lost)();
    await lostToo;
    expect((await backend.read(claim.id))?.result).toEqual(RESULT);
  });

  test('a claim whose answer is lost is not reported as unwritten', async () => {
    const { proxy, pool } = await site.proxied();
    const backend = await site.backend({ pool });
    void proxy.dropAnswer((request) => request.includes('INSERT'));
    const errors = await atOnce(2, () => backend.claim(newClaim()).catch((error) => error));
    expect(errors.map((error) => [error.fatal, error instanceof NothingWritten])).toEqual([
      [true, false],
      [true, false],
    ]);
  });

  test.each([{}, { waitForConnections: false }])(
    "leases and saves go on while the app's queries take the whole pool (%j)",
    async (options) => {
      const pool = site.pool({ connectionLimit: 2, ...options });
      const backend = await site.backend({ pool });
      const { id, owner } = await claimed(backend);
      const taken = await atOnce(2, () => pool.getConnection());
      const prepared = latch();
      pool.on('connection', () => prepared.open());
      expect(await backend.renew(id, owner, 60_000)).toBe(true);
      expect(await backend.finish(id, owner, RESULT)).toBe(true);
      await prepared.opened;
      taken.forEach((connection) => connection.release());
    },
  );

  test('the clock does not jump when daylight saving ends', async () => {
    // 01:30 in New York comes twice on 1 November 2026. This is the second time.
    const seconds = Date.UTC(2026, 10, 1, 6, 30) / 1000;
    await query(`INSERT INTO mysql.time_zone VALUES (1, 'N')`);
    await query(`INSERT INTO mysql.time_zone_name VALUES ('Eastern', 1)`);
    await query(
      `INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, -14400, 1, 'EDT'), (1, 1, -18000, 0, 'EST')`,
    );
    await query(
      `INSERT INTO mysql.time_zone_transition VALUES (1, ${seconds - 1e7}, 0), (1, ${seconds - 1800}, 1)`,
    );
    const pool = site.pool();
    pool.on('connection', (it) => it.query(`SET time_zone = 'Eastern', timestamp = ${seconds}`));
    await claimed(await site.backend({ pool, table: 'zoned' }));
    expect(await query('SELECT claimed_at FROM zoned')).toEqual([{ claimed_at: seconds * 1000 }]);
  });

  test('records survive a crash of the server', async () => {
    const backend = await site.backend();
    const claims = await atOnce(100, () => finished(backend));
    await site.server.kill();
    await expect(backend.claim(newClaim())).rejects.toThrow('ECONNREFUSED');
    await site.server.start();
    const records = await atOnce(100, (at) => backend.read(claims[at]!.id));
    expect(records.map((record) => record?.result)).toEqual(Array(100).fill(RESULT));
  }, 120_000);
}
