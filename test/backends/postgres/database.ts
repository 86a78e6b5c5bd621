import { randomBytes, randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { PostgresBackend, type PostgresBackendOptions } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { queryOnce, sharedPostgres } from '../../support/postgres-server.js';

export function newClaim(given = {}) {
  const id = randomBytes(32).toString('base64url');
  const times = { leaseMs: 60_000, ttlMs: 60_000, keepMs: 60_000 };
  return { id, version: 1, fingerprint: id, owner: randomUUID(), label: '', ...times, ...given };
}

/** Gives each test of the suite a schema of its own, and ends what the test has opened. */
export function useDatabase() {
  let server: Awaited<ReturnType<typeof sharedPostgres>>;
  const closers: (() => Promise<unknown>)[] = [];
  const newSchema = () => `test_${randomBytes(8).toString('hex')}`;

  const database = {
    schema: newSchema(),
    warnings: [] as string[],
    get url() {
      return server.url;
    },
    query: (text: string, values?: unknown[]) => queryOnce(server.url, text, values),

    pool(config: pg.PoolConfig = {}) {
      const pool = new pg.Pool({ connectionString: server.url, ...config });
      closers.push(() => pool.end());
      return pool;
    },

    async start(options: Partial<PostgresBackendOptions> = {}, storeTimeoutMs = 30_000) {
      const { pool = database.pool() } = options;
      const backend = new PostgresBackend({ schema: database.schema, ...options, pool });
      closers.push(() => backend.stop());
      const warn = (line: string) => void database.warnings.push(line);
      await backend.start({ production: true, storeTimeoutMs, warn });
      return backend;
    },
  };

  beforeAll(async () => void (server = await sharedPostgres()));
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
    await database.query(`DROP SCHEMA IF EXISTS ${database.schema} CASCADE`);
    database.schema = newSchema();
    database.warnings = [];
  });
  afterAll(() => server.stop());
  return database;
}
