import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { SqliteBackend } from 'nestjs-idempotency-keys/sqlite';
import { MemoryOrderBook, PostgresOrderBook, type OrderBook } from './order-book.js';
import type { Setup } from './resources.js';
import { DATABASE_URL, REDIS_URL } from './settings.js';

/** Where the idempotency records and the orders live. */
export abstract class Storage {
  abstract readonly name: Setup['backend'];
  abstract readonly backend: IdempotencyBackend;
  abstract readonly orders: OrderBook;
}

const CONNECT_MS = 10_000;

async function inRedis(url: string): Promise<Storage> {
  const client = new (await import('ioredis')).Redis(url, { lazyConnect: true });
  client.on('error', (error: Error) => console.warn(`Redis: ${error.message}`));
  await client.connect();
  return { name: 'Redis', backend: new RedisBackend({ client }), orders: new MemoryOrderBook() };
}

async function inPostgres(connectionString: string): Promise<Storage> {
  const { Pool } = await import('pg');
  const pool = new Pool({ connectionString, connectionTimeoutMillis: CONNECT_MS });
  const orders = new PostgresOrderBook(pool);
  await orders.createTable();
  return { name: 'PostgreSQL', backend: new PostgresBackend({ pool }), orders };
}

async function inMysql(url: string): Promise<Storage> {
  const pool = (await import('mysql2/promise')).createPool(url);
  await pool.query('SELECT 1');
  return { name: 'MySQL', backend: new MysqlBackend({ pool }), orders: new MemoryOrderBook() };
}

async function inMongo(url: string): Promise<Storage> {
  const { MongoClient } = await import('mongodb');
  const db = (await MongoClient.connect(url, { serverSelectionTimeoutMS: CONNECT_MS })).db();
  return { name: 'MongoDB', backend: new MongoBackend({ db }), orders: new MemoryOrderBook() };
}

async function inSqlite(url: string): Promise<Storage> {
  const { default: Database } = await import('better-sqlite3');
  const database = new Database(url.replace(/^sqlite:(\/\/)?/i, ''));
  database.pragma('journal_mode = WAL');
  return {
    name: 'SQLite',
    backend: new SqliteBackend({ database }),
    orders: new MemoryOrderBook(),
  };
}

/** By the scheme of DATABASE_URL. Each loads only its own driver. */
const DATABASES = new Map([
  ['postgres', inPostgres],
  ['postgresql', inPostgres],
  ['mysql', inMysql],
  ['mariadb', inMysql],
  ['mongodb', inMongo],
  ['mongodb+srv', inMongo],
  ['sqlite', inSqlite],
]);

export async function openStorage(): Promise<Storage> {
  if (REDIS_URL) return inRedis(REDIS_URL);
  if (!DATABASE_URL) {
    return { name: 'memory', backend: new MemoryBackend(), orders: new MemoryOrderBook() };
  }
  const open = DATABASES.get(DATABASE_URL.split(':')[0]!.toLowerCase());
  if (open) return open(DATABASE_URL);
  throw new Error(`The URL must begin with one of ${[...DATABASES.keys()].join(':, ')}:`);
}
