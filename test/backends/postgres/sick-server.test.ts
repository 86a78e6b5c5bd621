import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import { drizzleAdapter, PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import pg from 'pg';
import { NothingWritten } from '../../../src/core/backend.js';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import {
  INSTALL_PGBOUNCER,
  PGBOUNCER,
  POSTGRES,
  startPgBouncer,
  startPostgres,
  type PostgresServer,
} from '../../support/postgres-server.js';
import { startProxy } from '../../support/tcp-proxy.js';
import { newClaim } from './database.js';

const RESULT = Buffer.from('201 paid');
const CONTEXT = { production: true, storeTimeoutMs: 5000, warn() {}, reportDataLoss() {} };
const ignore = () => undefined;

describeWith(POSTGRES && PGBOUNCER, INSTALL_PGBOUNCER)('PostgresBackend', () => {
  let server: PostgresServer;
  const closers: (() => unknown)[] = [];

  beforeAll(async () => void (server = await startPostgres()));
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
  });
  afterAll(() => server.stop());

  /** `patienceMs` stands in for the five seconds after which a call is overdue. */
  async function start(config: pg.PoolConfig = {}, patienceMs?: number) {
    const pool = new pg.Pool({ connectionString: server.url, application_name: 'app', ...config });
    const backend = new PostgresBackend({ pool });
    closers.push(() => backend.stop().then(() => (pool.ending ? undefined : pool.end())));
    await backend.start(CONTEXT);
    if (patienceMs) (backend as any).carrier.queue.patienceMs = patienceMs;
    return { pool, backend };
  }

  async function viaPgBouncer(...settings: string[]) {
    const bouncer = await startPgBouncer(server, settings);
    closers.push(() => bouncer.stop());
    return { connectionString: bouncer.url };
  }

  const sessions = async (condition = 'true') =>
    (
      await server.query(
        `SELECT pid FROM pg_stat_activity WHERE application_name = 'app' AND ${condition}`,
      )
    ).length;

  async function claimed(backend: PostgresBackend) {
    const claim = newClaim();
    await backend.claim(claim);
    return claim;
  }

  describe('while the synchronous standby is away', () => {
    const STUCK = `wait_event = 'SyncRep'`;
    const standbyReturns = () => server.set('synchronous_standby_names', '');
    const untilStuck = () => eventually(async () => expect(await sessions(STUCK)).toBe(1));

    async function standbyLeaves() {
      closers.push(standbyReturns);
      await server.set('synchronous_standby_names', 'away');
      // Commits begin to wait when the checkpointer has read the setting, which it does before this.
      await server.query('CHECKPOINT');
    }

    test.each<[string, () => Promise<pg.PoolConfig> | pg.PoolConfig]>([
      ['directly, with a query_timeout', () => ({ query_timeout: 1500 })],
      ['behind PgBouncer', () => viaPgBouncer()],
    ])("keeps the server's connections within the pool's size, %s", async (_, config) => {
      const { backend, pool } = await start({ max: 4, ...(await config()) }, 2100);
      await standbyLeaves();
      let granted = 0;
      const traffic = setInterval(
        () => backend.claim(newClaim()).then(() => granted++, ignore),
        20,
      );
      closers.push(() => clearInterval(traffic));

      await eventually(async () => {
        expect(await sessions(`${STUCK} AND query_start < now() - interval '5 s'`)).toBe(3);
      });
      expect(await sessions(STUCK)).toBe(3);
      expect(pool.totalCount).toBe(3);
      expect(granted).toBe(0);

      await standbyReturns();
      await eventually(() => expect(granted).toBeGreaterThan(10));
    });

    test('tells the caller of an overdue claim when it has landed', async () => {
      const { backend } = await start({}, 2100);
      const { id, owner } = await claimed(backend);
      await standbyLeaves();
      const claiming = backend.claim(newClaim());
      await expect(backend.renew(id, owner, 1000)).rejects.toThrow('did not answer');
      await standbyReturns();
      expect(await claiming).toBeUndefined();
    });

    const saveInTransaction = (backend: PostgresBackend, { id, owner }: any) =>
      backend.transactions.run(undefined, async (open) => {
        await open.finish(id, owner, RESULT);
      });

    test("keeps the connection of a transaction's commit until the standby has it", async () => {
      const { backend } = await start({ query_timeout: 1500 }, 2100);
      const claim = await claimed(backend);
      await standbyLeaves();
      const committed = saveInTransaction(backend, claim).then(() => 'committed', String);
      await eventually(async () => {
        expect(await sessions(`${STUCK} AND query_start < now() - interval '3 s'`)).toBe(1);
      });
      await standbyReturns();
      expect(await committed).toBe('committed');
    });

    test.each(['pg', 'Drizzle'])(
      'confirms no transaction of %s whose wait was cancelled',
      async (library) => {
        const { pool } = await start();
        const adapter = library === 'pg' ? undefined : drizzleAdapter(drizzle(pool), sql);
        const backend = new PostgresBackend({ pool, adapter });
        const claim = await claimed(backend);
        await standbyLeaves();
        const committed = saveInTransaction(backend, claim).then(() => 'committed', String);
        await untilStuck();
        await server.query(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE ${STUCK}`);
        expect(await committed).toMatch('standby was cancelled');
      },
    );

    test('lets the pool end', async () => {
      const { backend, pool } = await start({}, 2100);
      const { id, owner } = await claimed(backend);
      await standbyLeaves();
      await expect(backend.renew(id, owner, 1000)).rejects.toThrow('did not answer');
      await pool.end();
      expect(await sessions(STUCK)).toBe(1);
    });

    test.each<[string, (backend: PostgresBackend, claim: any) => Promise<unknown>, unknown]>([
      ['claim', (backend, claim) => backend.claim({ ...claim, id: `${claim.id}2` }), undefined],
      ['finish', (backend, { id, owner }) => backend.finish(id, owner, RESULT), true],
      ['append', (backend, { id, owner }) => backend.append(id, owner, 'next', 1000, 'a'), true],
    ])('confirms no %s whose wait was cancelled, nor its repeat', async (_, write, answer) => {
      const { backend } = await start({ options: '-c client_min_messages=error' });
      const claim = await claimed(backend);
      await standbyLeaves();
      const first = write(backend, claim).catch(String);
      await untilStuck();
      await server.query(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE ${STUCK}`);
      expect(await first).toMatch('standby was cancelled');

      const repeat = write(backend, claim);
      await untilStuck();
      await standbyReturns();
      expect(await repeat).toBe(answer);
    });
  });

  describe('when the network drops all packets', () => {
    async function startBehindProxy(config: pg.PoolConfig, patienceMs: number) {
      const proxy = await startProxy(server.port);
      const connectionString = server.url.replace(`${server.port}`, `${proxy.port}`);
      const started = await start({ connectionString, ...config }, patienceMs);
      closers.push(() => proxy.close());
      return { ...started, proxy };
    }

    test('closes a dead connection, also the only one of the pool', async () => {
      const { backend, pool, proxy } = await startBehindProxy({ max: 1 }, 500);
      // New connections reach the server, as after a failover.
      pool.options.connectionString = server.url;
      proxy.hang();
      await expect(backend.claim(newClaim())).rejects.toThrow('did not answer');
      await eventually(async () => expect(await backend.claim(newClaim())).toBeUndefined());
    });

    test('refuses claims beyond a bound at once, and still takes a save', async () => {
      const { backend, proxy } = await startBehindProxy({}, 60_000);
      const { id, owner } = await claimed(backend);
      proxy.hang();
      const claim = newClaim();
      for (let count = 0; count < 20_000; count++) backend.claim(claim).catch(ignore);
      const [refused, saved] = [backend.claim(claim), backend.finish(id, owner, RESULT)];
      await expect(Promise.race([refused, sleep(0)])).rejects.toThrow('20000 calls are waiting');
      proxy.restore();
      expect(await saved).toBe(true);
    });
  });

  describe("while the app's own queries take the whole pool", () => {
    /** Resolves to a function that lets those queries end. */
    async function exhaust(pool: pg.Pool) {
      const blocker = new pg.Client(server.url);
      await blocker.connect();
      await blocker.query('SELECT pg_advisory_lock(1)');
      const queries = Array.from({ length: pool.options.max + 5 }, () =>
        pool.query('SELECT pg_advisory_xact_lock_shared(1)'),
      );
      let ended: Promise<unknown> | undefined;
      const end = () => (ended ??= Promise.all([blocker.end(), ...queries]));
      closers.push(end);
      await eventually(async () =>
        expect(await sessions(`wait_event = 'advisory'`)).toBe(pool.options.max),
      );
      return end;
    }

    test.each<[string, () => Promise<pg.PoolConfig> | pg.PoolConfig]>([
      ['ten', () => ({})],
      ['two', () => ({ max: 2 })],
      ['one', () => ({ max: 1 })],
      ['ten behind PgBouncer', () => viaPgBouncer()],
    ])('renews and saves on a pool of %s', async (_, config) => {
      const { backend, pool } = await start(await config());
      const { id, owner } = await claimed(backend);
      await exhaust(pool);
      expect(await backend.renew(id, owner, 60_000)).toBe(true);
      expect(await backend.append(id, owner, 'next', 60_000, 'step')).toBe(true);
      expect(await backend.finish(id, 'next', RESULT)).toBe(true);
    });

    test("opens one more connection, prepared like the pool's, and closes it when idle", async () => {
      const { backend, pool } = await start({ max: 2 });
      const claims = await Promise.all(Array.from({ length: 300 }, () => claimed(backend)));
      await exhaust(pool);
      const prepared: unknown[] = [];
      pool.on('connect', (client) => prepared.push(client));
      await Promise.all(claims.map(({ id, owner }) => backend.renew(id, owner, 60_000)));
      expect(prepared).toHaveLength(1);
      await eventually(async () => expect(await sessions()).toBe(2));
    });

    test("never sends a claim that it has rejected, and keeps the pool's queue short", async () => {
      const { backend, pool } = await start({ max: 2 }, 30);
      const end = await exhaust(pool);
      const waitingBefore = pool.waitingCount;
      const claims = Array.from({ length: 20 }, () => newClaim());
      for (const claim of claims)
        await expect(backend.claim(claim)).rejects.toThrow(NothingWritten);
      expect(pool.waitingCount - waitingBefore).toBeLessThanOrEqual(3);
      await end();
      const ids = claims.map(({ id }) => id);
      expect(await server.query('SELECT FROM idempotency_keys WHERE id = ANY ($1)', [ids])).toEqual(
        [],
      );
    });

    test('keeps no connection from work that needs the whole pool', async () => {
      const { backend, pool } = await start({ max: 1 });
      await claimed(backend);
      expect((await pool.query('SELECT 1 AS n')).rows).toEqual([{ n: 1 }]);
      await pool.end();
    });
  });

  test('sends a renewal before the claims that were waiting', async () => {
    const { backend } = await start();
    const { id, owner } = await claimed(backend);
    let granted = 0;
    const claims = Array.from({ length: 3000 }, () => claimed(backend).then(() => granted++));
    await backend.renew(id, owner, 60_000);
    expect(granted).toBeLessThan(2000);
    await Promise.all(claims);
  });

  test('replays a result of 4 MB to 200 callers at once, and renews meanwhile', async () => {
    const { backend } = await start();
    const [{ id, owner }, running] = [await claimed(backend), await claimed(backend)];
    const result = Buffer.alloc(4 * 1024 * 1024, 'large');
    await backend.finish(id, owner, result);
    const replays = Promise.all(Array.from({ length: 200 }, () => backend.claim(newClaim({ id }))));
    expect(await backend.renew(running.id, running.owner, 60_000)).toBe(true);
    const copies = new Set((await replays).map((record) => record?.result));
    expect(copies.size).toBeLessThan(10);
    for (const copy of copies) expect(copy?.equals(result)).toBe(true);
  });

  test('answers small calls in the first batch, however many large replays come before them', async () => {
    const { backend } = await start({}, 60_000);
    const large = await Promise.all(Array.from({ length: 20 }, () => claimed(backend)));
    const small = await claimed(backend);
    const result = Buffer.alloc(4 * 1024 * 1024, 'large');
    for (const { id, owner } of large) await backend.finish(id, owner, result);
    await backend.finish(small.id, small.owner, RESULT);

    let replayed = 0;
    const replays = large.map(({ id }) => backend.claim(newClaim({ id })).then(() => replayed++));
    const smallCalls = [backend.claim(newClaim()), backend.claim(newClaim({ id: small.id }))];
    expect(await Promise.all(smallCalls)).toMatchObject([undefined, { result: RESULT }]);
    expect(replayed).toBeLessThan(5);
    await Promise.all(replays);
  });

  describe('on a server that has turned read-only', () => {
    async function turnReadOnly() {
      closers.push(() => server.set('default_transaction_read_only', 'off'));
      await server.set('default_transaction_read_only', 'on');
    }

    test('replays, and tells a new claim or a save why it fails', async () => {
      const { backend } = await start();
      const finished = await Promise.all(Array.from({ length: 50 }, () => claimed(backend)));
      await Promise.all(finished.map(({ id, owner }) => backend.finish(id, owner, RESULT)));
      const running = await claimed(backend);
      await turnReadOnly();

      const writes = [
        backend.claim(newClaim()),
        backend.claim(running),
        backend.finish(running.id, running.owner, RESULT),
      ];
      const errors = Promise.all(writes.map((write) => write.catch(String)));
      const replays = await Promise.all(finished.map(({ id }) => backend.claim(newClaim({ id }))));
      expect(replays.map((record) => record?.result)).toEqual(finished.map(() => RESULT));
      expect(await errors).toEqual(writes.map(() => expect.stringMatching(/read-only.*primary/)));
    });

    test('says that a new claim has written nothing, so that nobody tries to give it back', async () => {
      const { backend } = await start();
      await turnReadOnly();
      await expect(backend.claim(newClaim())).rejects.toThrow(NothingWritten);
    });

    test('replays more bytes at once than one answer holds', async () => {
      const { backend } = await start();
      const result = Buffer.alloc(4 * 1024 * 1024, 'large');
      const finished = await Promise.all(Array.from({ length: 6 }, () => claimed(backend)));
      for (const { id, owner } of finished) await backend.finish(id, owner, result);
      await turnReadOnly();
      const replays = await Promise.all(finished.map(({ id }) => backend.claim(newClaim({ id }))));
      expect(replays.map((record) => record?.result?.equals(result))).toEqual(Array(6).fill(true));
    });

    test('says why it cannot make its tables', async () => {
      const { pool } = await start();
      await turnReadOnly();
      const backend = new PostgresBackend({ pool, table: 'others' });
      await expect(backend.start(CONTEXT)).rejects.toThrow(/read-only.*primary/);
    });
  });
});
