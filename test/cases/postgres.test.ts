import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { describeWith } from '../support/describe-with.js';
import { HAS_POSTGRES, INSTALL_POSTGRES, sharedPostgres } from '../support/postgres-server.js';
import { everyCase } from './every-case.js';

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('every case on PostgreSQL', () => {
  const schemas: string[] = [];
  let server;
  let pool: pg.Pool;
  beforeAll(async () => {
    server = await sharedPostgres();
    pool = new pg.Pool({ connectionString: server.url });
  });
  afterAll(async () => {
    // A server of our own goes with its data.
    for (const schema of process.env.DATABASE_URL ? schemas : [])
      await pool.query(`DROP SCHEMA IF EXISTS ${schema} CASCADE`);
    await pool.end();
    await server.stop();
  });

  everyCase(() => {
    const schema = `test_${randomBytes(8).toString('hex')}`;
    schemas.push(schema);
    return new PostgresBackend({ pool, schema });
  });
});
