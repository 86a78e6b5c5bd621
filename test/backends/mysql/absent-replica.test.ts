import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { createPool, type Pool } from 'mysql2/promise';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { FLAVOURS, startMysql, type MysqlServer } from '../../support/mysql-server.js';
import { claimed, CONTEXT, newClaim, RESULT } from './servers.js';

const { program, install } = FLAVOURS.mariadb;

describeWith(program, install)('MysqlBackend on a server with a binary log', () => {
  let server: MysqlServer;
  let pool: Pool;
  beforeAll(async () => {
    const semiSync = ['timeout=600000', 'wait-point=AFTER_SYNC'];
    const config = ['--log-bin', ...semiSync.map((it) => `--rpl-semi-sync-master-${it}`)];
    server = await startMysql('mariadb', { config });
    pool = createPool({ uri: server.url, connectionLimit: 5 });
  }, 180_000);
  afterAll(async () => {
    await pool.end().finally(() => server.stop());
  });

  test('refuses to start in production while that is not synced', async () => {
    await expect(new MysqlBackend({ pool }).start(CONTEXT)).rejects.toThrow('sync_binlog = 1');
  });

  test('keeps its connections while commits wait for a replica, and reports the late ones', async () => {
    await server.query('SET GLOBAL sync_binlog = 1');
    const backend = new MysqlBackend({ pool });
    await backend.start({ ...CONTEXT, storeTimeoutMs: 5000 });
    const [inTransaction, ...running] = await Promise.all([1, 2, 3, 4].map(() => claimed(backend)));
    await server.query('SET GLOBAL rpl_semi_sync_master_enabled = ON');

    const limit = { signal: AbortSignal.timeout(3000), withinMs: 3000 };
    const save = async ({ finish }) => finish(inTransaction!.id, inTransaction!.owner, RESULT);
    const commit = backend.transactions.run(undefined, save, limit);
    const claim = backend.claim(newClaim());
    const waiting = async () =>
      (
        await server.query(
          `SELECT id FROM information_schema.processlist WHERE command IN ('Query', 'Execute') AND id <> CONNECTION_ID() AND info NOT LIKE '%processlist%'`,
        )
      ).length;
    await eventually(async () => expect(await waiting()).toBe(2));
    // The first two saves take the backend's other connections, and the third finds none.
    for (const [index, { id, owner }] of running.entries()) {
      await expect(backend.finish(id, owner, RESULT)).rejects.toThrow('5000 ms');
      expect(await waiting()).toBe(Math.min(3 + index, 4));
    }

    await server.query('SET GLOBAL rpl_semi_sync_master_enabled = OFF');
    expect(await Promise.all([claim, commit])).toEqual([undefined, undefined]);
    await backend.stop();
  });
});
