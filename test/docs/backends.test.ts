import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Module } from '@nestjs/common';
import { Redis } from 'ioredis';
import { backendContract, crashEverywhere } from 'nestjs-idempotency-keys/testing';
import { startApp } from '../support/app.js';
import { describeWith } from '../support/describe-with.js';
import { HAS_POSTGRES, INSTALL_POSTGRES, startPostgres } from '../support/postgres-server.js';
import { blocksOf, recipe } from '../support/recipe.js';
import { HAS_REDIS, INSTALL_REDIS, startRedis } from '../support/redis-server.js';
import { newSqliteFile, openSqlite } from '../support/sqlite-file.js';

/** Two apps with this module run the work once between them. */
async function expectSharedRecords(module, key: string) {
  let runs = 0;
  for (const _replica of [1, 2]) {
    const { service } = await startApp({ options: false, imports: [await module()] });
    expect(await service.run({ scope: 'pay', key }, () => ++runs)).toBe(1);
  }
}

describeWith(HAS_REDIS, INSTALL_REDIS)('the examples for Redis', () => {
  const clients: Redis[] = [];
  let server;
  beforeAll(async () => void (server = await startRedis()));
  afterAll(async () => {
    for (const client of clients) client.disconnect();
    await server.stop();
  });
  const env = () => ({ process: { env: { REDIS_URL: server.url } } });

  test('with ioredis', () =>
    expectSharedRecords(async () => {
      const { client, idempotency } = await recipe('redis.md', 'new Redis(', env());
      clients.push(client);
      return idempotency;
    }, 'ioredis'));

  test('with node-redis', () => {
    // The example keeps its client to itself, and shows it only to its error listener.
    const console = {
      error(this: { destroy(): void }) {
        this.destroy();
      },
    };
    return expectSharedRecords(
      async () => (await recipe('redis.md', 'createClient(', { ...env(), console })).idempotency,
      'node-redis',
    );
  });

  test('with a client from another module', () =>
    expectSharedRecords(async () => {
      const client = new Redis(server.url);
      clients.push(client);
      @Module({ providers: [{ provide: Redis, useValue: client }], exports: [Redis] })
      class RedisModule {}
      return (await recipe('options.md', 'RedisModule', { RedisModule })).AppModule;
    }, 'injected'));
});

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('the example for PostgreSQL', () => {
  const pools: { end(): Promise<void> }[] = [];
  let server;
  beforeAll(async () => void (server = await startPostgres()));
  afterAll(async () => {
    await Promise.all(pools.map((pool) => pool.end()));
    await server.stop();
  });

  test('keeps records', () =>
    expectSharedRecords(async () => {
      const process = { env: { DATABASE_URL: server.url } };
      const { pool, AppModule } = await recipe('postgres.md', 'DATABASE_URL', { process });
      pools.push(pool);
      return AppModule;
    }, 'k'));
});

test("the example for a new backend passes under Node's test runner", async () => {
  const example = blocksOf('writing-a-backend.md').find((code) => code.includes('node:test'))!;
  const flags = ['--import=tsx', '--input-type=module', '--test-reporter=tap', '--eval', example];
  const { stdout } = await promisify(execFile)(process.execPath, flags);
  expect(stdout).toContain(`# pass ${backendContract.length}\n# fail 0`);
});

test('the example for choosing a backend keeps records in a file', async () => {
  const { url, stop } = await newSqliteFile();
  const databases: { close(): void }[] = [];
  await expectSharedRecords(async () => {
    const process = { env: { DATABASE_URL: url.slice('sqlite:'.length) } };
    const { database, idempotency } = await recipe('backends.md', 'SqliteBackend', { process });
    databases.push(database);
    return idempotency;
  }, 'k');
  for (const database of databases) database.close();
  await stop();
});

test('the step that writes to SQLite saves one order through any crash', async () => {
  const { saveOrder } = await recipe('sqlite.md', 'saveOrder');
  await crashEverywhere(async (run) => {
    const database = openSqlite('sqlite::memory:');
    database.exec('CREATE TABLE orders (id INTEGER PRIMARY KEY, step_key TEXT UNIQUE, item TEXT)');
    expect(await run((attempt) => saveOrder(attempt, database, 'tea'))).toEqual({ id: 1 });
    expect(database.prepare('SELECT id FROM orders').all()).toHaveLength(1);
  });
});
