import { afterAll, beforeAll, describe, test } from '@jest/globals';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { backendContract, transactionContract } from 'nestjs-idempotency-keys/testing';
import pg from 'pg';
import { describeWith } from '../../support/describe-with.js';
import {
  INSTALL_PGBOUNCER,
  INSTALL_POSTGRES,
  PGBOUNCER,
  POSTGRES,
  startPgBouncer,
  startPostgres,
  type PostgresServer,
} from '../../support/postgres-server.js';

function keepsTheContract(poolConfig: () => pg.PoolConfig, location = {}) {
  let pool: pg.Pool;
  let backend: PostgresBackend;

  beforeAll(async () => {
    pool = new pg.Pool(poolConfig());
    backend = new PostgresBackend({ pool, cleanupIntervalMs: 50, ...location });
    await backend.start({ production: true, storeTimeoutMs: 30_000, warn: console.warn });
  });
  afterAll(async () => {
    await backend.stop();
    await pool.end();
  });

  for (const check of [...backendContract, ...transactionContract]) {
    test.concurrent(check.name, () => check.run(backend));
  }
}

describeWith(POSTGRES, INSTALL_POSTGRES)('PostgresBackend keeps the contract', () => {
  let server: PostgresServer;
  beforeAll(async () => void (server = await startPostgres()));
  afterAll(() => server.stop());

  describe('with default settings', () =>
    keepsTheContract(() => ({ connectionString: server.url })));

  describe('with odd names, odd type parsers, an empty search_path and every default that the backend overrides', () => {
    keepsTheContract(
      () => ({
        connectionString: server.url,
        options:
          '-c default_transaction_isolation=serializable -c synchronous_commit=off -c client_min_messages=error -c search_path=',
        types: { getTypeParser: () => () => 'parsed by the app' } as any,
      }),
      { schema: `Our "Keys"; --`, table: `it's \\ 支払い.x` },
    );
  });

  describeWith(PGBOUNCER, INSTALL_PGBOUNCER)('behind PgBouncer in transaction mode', () => {
    let bouncer;
    beforeAll(async () => void (bouncer = await startPgBouncer(server)));
    keepsTheContract(() => ({ connectionString: bouncer.url }), { schema: 'bounced' });
    afterAll(() => bouncer.stop());
  });
});
