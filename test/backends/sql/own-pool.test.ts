import { EventEmitter } from 'node:events';
import { afterEach, expect, jest, test } from '@jest/globals';
import knex from 'knex';
import * as mysql from 'nestjs-idempotency-keys/mysql';
import * as postgres from 'nestjs-idempotency-keys/postgres';
import { Sequelize } from 'sequelize';
import { DataSource } from 'typeorm';
import { OwnPgPool } from '../../../src/backends/postgres/own-pg-pool.js';

afterEach(() => void jest.useRealTimers());

const { knexAdapter, sequelizeAdapter, mikroOrmAdapter } = postgres;
const newClient = (): any => Object.assign(new EventEmitter(), { end: jest.fn() });
const poolOf = (size: number, open = async () => newClient()): any => new OwnPgPool({ size, open });

test("the backend's own pool opens no more than its size, and serves the rest in order", async () => {
  const pool = poolOf(1);
  const first = await pool.connect();
  const [second, third] = [pool.connect(), pool.connect()];
  first.release();
  expect(await second).toBe(first);
  first.release(true);
  expect(await third).not.toBe(first);
  expect(pool.totalCount).toBe(1);
  expect(first.end).toHaveBeenCalledTimes(1);
});

test('it lends no connection that has broken while it was idle', async () => {
  const pool = poolOf(1);
  const first = await pool.connect();
  first.release();
  first.emit('error', new Error('The server has gone.'));
  expect(await pool.connect()).not.toBe(first);
});

test('it closes an idle connection by itself', async () => {
  jest.useFakeTimers();
  const pool = poolOf(1);
  const client = await pool.connect();
  client.release();
  jest.advanceTimersByTime(10_000);
  expect(client.end).toHaveBeenCalledTimes(1);
  expect(pool.totalCount).toBe(0);
});

test('it gives up a connection that does not open, and closes it if it does later', async () => {
  jest.useFakeTimers();
  const openings: ((client: unknown) => void)[] = [];
  const pool = poolOf(1, () => new Promise((resolve) => openings.push(resolve)));
  const [first, second] = [pool.connect().catch(String), pool.connect()];
  await jest.advanceTimersByTimeAsync(10_000);
  const [late, next] = [newClient(), newClient()];
  openings[0]!(late);
  openings[1]!(next);
  expect([await first, await second]).toEqual([expect.stringContaining('did not answer'), next]);
  expect(late.end).toHaveBeenCalledTimes(1);
});

const DATABASES = [
  ['postgres', postgres, postgres.PostgresBackend, 'mysql2', 'mysql'],
  ['mysql', mysql, mysql.MysqlBackend, 'pg', 'postgres'],
] as [string, any, any, string, 'mysql' | 'postgres'][];

test.each(DATABASES)(
  '/%s says what to pass where a library shows no pool',
  (type, entry, Backend) => {
    const prisma = entry.prismaAdapter({ $transaction() {} });
    expect(() => new Backend({ adapter: prisma })).toThrow(/needs a pool.*With Prisma/);
    const adapter = entry.typeOrmAdapter(new DataSource({ type } as any));
    expect(() => new Backend({ adapter })).toThrow('once its DataSource is initialized');
  },
);

test.each(DATABASES)(
  '/%s refuses a library on the other database',
  (_, entry, __, client, dialect) => {
    const remedy = 'Import the adapter from the entry point of your database';
    expect(() => entry.knexAdapter(knex({ client }))).toThrow(remedy);
    expect(() => entry.sequelizeAdapter(new Sequelize({ dialect }))).toThrow(remedy);
  },
);

test.each(Object.entries<any>({ knexAdapter, sequelizeAdapter, mikroOrmAdapter }))(
  '%s refuses at once what cannot open a transaction',
  (_, make) => {
    for (const wrong of [undefined, {}, Promise.resolve()]) {
      expect(() => make(wrong)).toThrow(/Is each injected and awaited/);
    }
  },
);
