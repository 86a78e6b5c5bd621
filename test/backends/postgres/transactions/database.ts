import * as adapters from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { startPostgres, type PostgresServer } from '../../../support/postgres-server.js';
import type { Database } from '../../sql/database.js';
import { backendOn, generatePrismaClient, LIBRARIES } from './libraries.js';

const OTHER_SESSIONS = 'SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid()';

export const database: Database<PostgresServer> = {
  module: import.meta.url,
  adapters,
  libraries: Object.keys(LIBRARIES),

  async start() {
    const [server] = await Promise.all([startPostgres(), generatePrismaClient()]);
    await server.query('CREATE TABLE orders (id serial, key text)');
    return server;
  },

  async open(url, { library: name = 'pg', size, pool: config, schema }: any) {
    const pool = new pg.Pool({ connectionString: url, max: size, ...config });
    const library = await (typeof name === 'string' ? LIBRARIES[name]! : name)(pool);
    const close = async () => {
      await library.close?.();
      await pool.end();
    };
    return { pool, library, backend: backendOn(pool, library, { schema }), close };
  },

  sleep: 'SELECT pg_sleep(600)',
  sleepers: `${OTHER_SESSIONS} AND state = 'active' AND query LIKE '%pg_sleep%'`,
  transactions: `${OTHER_SESSIONS} AND xact_start < now()`,
};
