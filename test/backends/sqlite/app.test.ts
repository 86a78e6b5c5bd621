import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, expect, test } from '@jest/globals';
import { Controller, Post } from '@nestjs/common';
import Database from 'better-sqlite3';
import knex from 'knex';
import { Kysely, sql, SqliteDialect } from 'kysely';
import { Idempotent } from 'nestjs-idempotency-keys';
import { SqliteBackend } from 'nestjs-idempotency-keys/sqlite';
import { DataSource } from 'typeorm';
import { startApp } from '../../support/app.js';
import { recipe } from '../../support/recipe.js';
import { newFile } from './support.js';

const INSERT = "INSERT INTO orders (item) VALUES ('tea')";
const closers: (() => unknown)[] = [];
afterEach(() => Promise.all(closers.splice(0).map((close) => close())));

/** Each gives the library's connection, and a transaction that inserts an order and then waits. */
const LIBRARIES = {
  async TypeORM(file) {
    const source = await new DataSource({ type: 'better-sqlite3', database: file }).initialize();
    closers.push(() => source.destroy());
    const order = (wait) => source.transaction((tx) => tx.query(INSERT).then(wait));
    return { database: (source.driver as any).databaseConnection, order };
  },
  async Knex(filename) {
    const db = knex({ client: 'better-sqlite3', connection: { filename }, useNullAsDefault: true });
    closers.push(() => db.destroy());
    const database = await db.client.acquireConnection();
    await db.client.releaseConnection(database);
    return { database, db, order: (wait) => db.transaction((tx) => tx.raw(INSERT).then(wait)) };
  },
  async Kysely(file) {
    const database = new Database(file);
    const db = new Kysely({ dialect: new SqliteDialect({ database }) });
    closers.push(() => db.destroy());
    const order = (wait) =>
      db.transaction().execute((tx) => sql.raw(INSERT).execute(tx).then(wait));
    return { database, order };
  },
};

async function shopOn(library, options = {}) {
  const orm = await LIBRARIES[library](newFile());
  const { database } = orm;
  database.exec('CREATE TABLE orders (id INTEGER PRIMARY KEY, item)');
  const app = await startApp({ options: { backend: new SqliteBackend({ database }), ...options } });
  const orders = () => database.prepare('SELECT count(*) FROM orders').pluck().get();
  return { ...orm, ...app, orders };
}

const call = (key) => ({ scope: 'order', key });

test.each(Object.keys(LIBRARIES))(
  'work keeps its lease through a longer transaction of %s, and a new key outlives a rollback',
  async (library) => {
    const { service, order, orders } = await shopOn(library, { leaseMs: 1500 });
    await service.run(call('long'), (attempt) =>
      order(async () => {
        await sleep(1800);
        expect(attempt.signal.aborted).toBe(false);
        expect((await service.listUnknown()).records).toEqual([]);
        return 'ordered';
      }),
    );
    expect(await service.run(call('long'), () => 'again')).toBe('ordered');

    let other;
    const rolledBack = order(async () => {
      other = service.run(call('other'), () => 'first');
      await sleep(50);
      throw new Error('Out of tea.');
    });
    await expect(rolledBack).rejects.toThrow('Out of tea.');
    expect([await other, await service.run(call('other'), () => 'again')]).toEqual([
      'first',
      'first',
    ]);
    expect(orders()).toBe(1);
  },
);

test('inside a transaction a replay works, and a new key is refused with the reason and stays free', async () => {
  const { service, order, logged } = await shopOn('Kysely', { storeTimeoutMs: 2000 });
  await service.run(call('old'), () => 'first');
  await order(async () => {
    expect(await service.run(call('old'), () => 'again')).toBe('first');
    await expect(service.run(call('new'), () => 'inside')).rejects.toMatchObject({ status: 503 });
  });
  expect(logged.join()).toMatch(/has a transaction open.*a file of its own/);
  expect(await service.run(call('new'), () => 'outside')).toBe('outside');
});

test('with a file of its own, the backend serves a call inside a transaction', async () => {
  const backend = new SqliteBackend({ database: new Database(newFile()) });
  const { service, order } = await shopOn('Kysely', { backend });
  expect(await order(() => service.run(call('new'), () => 'inside'))).toBe('inside');
});

test('transaction: true stops the start-up, with the reason', async () => {
  @Controller()
  class Orders {
    @Post()
    @Idempotent({ transaction: true })
    place() {}
  }
  const backend = new SqliteBackend({ database: new Database(newFile()) });
  await expect(startApp({ options: { backend }, controllers: [Orders] })).rejects.toThrow(
    /SQLite has one writer.*unique column/,
  );
});

test.each([
  [undefined, 'needs a database'],
  [{ database: 'app.db' }, 'not a path or an ORM'],
  [{ database: new Database(), table: 'SQLite_keys' }, 'table must be a name'],
  [{ database: new Database(), schema: 'main' }, "no option 'schema'"],
])('wrong options are refused (%#)', (options, message) => {
  expect(() => new SqliteBackend(options as any)).toThrow(message);
});

test("the manual's module keeps a result through a restart", async () => {
  const process = { env: { DATABASE_URL: newFile() } };
  for (const result of ['first', 'second']) {
    const { AppModule, database } = await recipe('sqlite.md', 'class AppModule', { process });
    const { app, service } = await startApp({ options: false, imports: [AppModule] });
    expect(await service.run(call('key'), () => result)).toBe('first');
    await app.close();
    expect(database.open).toBe(false);
  }
});

test("the manual's transaction places one order", async () => {
  const { service, db, orders } = await shopOn('Knex');
  const { placeOrder } = await recipe('sqlite.md', 'function placeOrder');
  expect(await placeOrder(service, db, 'a')).toEqual({ id: 1 });
  expect(await placeOrder(service, db, 'a')).toEqual({ id: 1 });
  expect(orders()).toBe(1);
});
