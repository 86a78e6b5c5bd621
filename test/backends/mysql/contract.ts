import { afterAll, beforeAll, describe, test } from '@jest/globals';
import { createPool, type Pool } from 'mysql2';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { backendContract, transactionContract } from 'nestjs-idempotency-keys/testing';
import { CONTEXT, type Site } from './servers.js';

function keepsTheContract(open: () => Promise<any>, table?: string) {
  let pool;
  let backend: MysqlBackend;

  beforeAll(async () => {
    pool = await open();
    backend = new MysqlBackend({ pool, table, cleanupIntervalMs: 50 });
    await backend.start(CONTEXT);
  });
  afterAll(async () => {
    await backend.stop();
    await (pool.promise?.() ?? pool).end();
  });

  for (const check of [...backendContract, ...transactionContract]) {
    test.concurrent(check.name, () => check.run(backend));
  }
}

function withSessions(pool: Pool, statements: string[]) {
  return pool.on('connection', (connection) => statements.forEach((sql) => connection.query(sql)));
}

export function contractChecks(site: Site) {
  describe('on a promise pool with default settings', () =>
    keepsTheContract(async () => createPool(site.server.url).promise()));

  describe('on a callback pool with odd options, odd sessions and a tight server', () => {
    afterAll(() =>
      site.server.query(
        'SET GLOBAL max_allowed_packet = DEFAULT, GLOBAL max_prepared_stmt_count = DEFAULT',
      ),
    );
    keepsTheContract(async () => {
      await site.server.query(
        'SET GLOBAL max_allowed_packet = 4194304, GLOBAL max_prepared_stmt_count = 0',
      );
      const pool = createPool({
        uri: site.server.url,
        charset: 'latin1_swedish_ci',
        flags: ['-FOUND_ROWS'],
        rowsAsArray: true,
        nestTables: true,
        namedPlaceholders: true,
        waitForConnections: false,
        typeCast: () => 'cast by the app',
        queryFormat: (sql) => sql.replaceAll(/:[a-z]+|\?/g, 'formatted by the app'),
      });
      const isMariadb = site.flavour === 'mariadb';
      return withSessions(pool, [
        `SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL${isMariadb ? ',EMPTY_STRING_IS_NULL' : ''}'`,
        `SET autocommit = 0, completion_type = CHAIN, time_zone = '+13:00'`,
        'SET sql_select_limit = 1, sql_safe_updates = 1, default_storage_engine = MyISAM',
        'SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED',
        ...(isMariadb ? ['SET innodb_snapshot_isolation = ON'] : []),
      ]);
    }, 'Odd-keys');
  });
}
