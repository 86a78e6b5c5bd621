import { expect, test } from '@jest/globals';
import { createConnection } from 'mysql2/promise';
import { migrationSql, MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { startApp } from '../../support/app.js';
import { recipe } from '../../support/recipe.js';
import { finished, RESULT, type Site } from './servers.js';

/** The connection as a driver would have it whose queries bypass `addCommand`. */
const hiding = (connection) =>
  Object.create(connection, { addCommand: { value: connection.addCommand.bind(connection) } });

export function startUpChecks(site: Site) {
  const query = (sql: string) => site.server.query(sql);

  test('twelve replicas make the tables at once', async () => {
    const starts = Array.from({ length: 12 }, () => site.backend({ table: 'crowd' }));
    const [first, last] = await Promise.all(starts);
    expect((await last!.read((await finished(first!)).id))?.result).toEqual(RESULT);
  });

  test.each(['DROP TABLE half', 'DROP TABLE half_parts', 'TRUNCATE half', 'TRUNCATE half_parts'])(
    'it starts after %s',
    async (sql) => {
      await site.backend({ table: 'half' });
      await query(sql);
      const [backend, result] = [await site.backend({ table: 'half' }), Buffer.alloc(100_000, 7)];
      expect((await backend.read((await finished(backend, result)).id))?.result).toEqual(result);
    },
  );

  test("with migrate: false it makes nothing, and works after the manual's migration as a user with four rights", async () => {
    const options = { table: 'payment_keys', migrate: false };
    await expect(site.backend(options)).rejects.toThrow('Run the SQL of migrationSql()');
    const { migrate } = await recipe('mysql.md', 'migrationSql(');
    for (const _time of [1, 2]) await migrate(site.pool());
    await query(`CREATE USER clerk@'127.0.0.1'`);
    for (const table of ['payment_keys', 'payment_keys_parts']) {
      await query(`GRANT SELECT, INSERT, UPDATE, DELETE ON ${table} TO clerk@'127.0.0.1'`);
    }
    const pool = site.pool({ uri: site.server.url.replace('root', 'clerk') });
    const backend = new MysqlBackend({ pool, ...options });
    const { app, service } = await startApp({ options: { backend } });
    const call = { scope: 'pay', key: 'k', transaction: true };
    expect([await service.run(call, () => 1), await service.run(call, () => 2)]).toEqual([1, 1]);
    await app.close();
    await expect(site.backend({ pool, table: 'other' })).rejects.toThrow('as another user');
  });

  test.each([
    [`ALTER TABLE odd COMMENT = 'nestjs-idempotency-keys, schema 2'`, 'Upgrade nestjs'],
    [`ALTER TABLE odd COMMENT = 'orders'`, 'Choose another name'],
    ['ALTER TABLE odd ENGINE = MyISAM', 'ENGINE = InnoDB'],
  ])('it refuses a table after %s', async (sql, remedy) => {
    await query('DROP TABLE IF EXISTS odd');
    await site.backend({ table: 'odd' });
    await query(sql);
    await expect(site.backend({ table: 'odd' })).rejects.toThrow(remedy);
  });

  test('a server that confirms commits early is refused in production, and warned of elsewhere', async () => {
    await site.setGlobal('innodb_flush_log_at_trx_commit', 2);
    const remedy = 'Set innodb_flush_log_at_trx_commit = 1';
    await expect(site.backend()).rejects.toThrow(remedy);
    const warnings: string[] = [];
    await site.backend({}, { production: false, warn: (line) => warnings.push(line) });
    expect(warnings).toEqual([expect.stringContaining(remedy)]);
  });

  test('a small max_allowed_packet is refused', async () => {
    await site.setGlobal('max_allowed_packet', 1024 * 1024);
    await expect(site.backend()).rejects.toThrow('Set it to 4194304 or more');
  });

  test.each([
    ['pool._closed', (pool) => delete pool._closed],
    [
      'connection.addCommand',
      (pool) => pool.on('connection', (each) => (each.query = each.query.bind(hiding(each)))),
    ],
  ])('a driver without %s is refused', async (field, change) => {
    const pool = site.pool();
    change(pool.pool);
    await expect(site.backend({ pool })).rejects.toThrow(`needs ${field}, which`);
  });

  test('a pool without a database is refused', async () => {
    const pool = site.pool({ uri: site.server.url.replace('/app', '') });
    await expect(site.backend({ pool })).rejects.toThrow('Name a database');
  });

  test('anything but a pool, and a name that is not plain, are refused without a password', async () => {
    const connection = await createConnection(site.server.url);
    for (const pool of [connection, 'mysql://app:secret@db/app', undefined]) {
      expect(() => new MysqlBackend({ pool } as any)).toThrow(/^(?!.*secret).*createPool/);
    }
    connection.destroy();
    expect(() => migrationSql({ table: 'a`b' })).toThrow('table must be a name');
  });

  test("two apps with the manual's module run the work once between them", async () => {
    const process = { env: { DATABASE_URL: site.server.url } };
    for (const result of ['first', 'second']) {
      const { pool, AppModule } = await recipe('mysql.md', 'class AppModule', { process });
      const { app, service } = await startApp({ options: false, imports: [AppModule] });
      expect(await service.run({ scope: 'pay', key: 'k' }, () => result)).toBe('first');
      await app.close();
      await pool.end();
    }
  });
}
