import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { Redis } from 'ioredis';
import pg from 'pg';
import { MemoryOrderBook, PostgresOrderBook, type OrderBook } from './order-book.js';
import type { Setup } from './resources.js';
import { DATABASE_URL, REDIS_URL } from './settings.js';

/** Where the idempotency records and the orders live. */
export abstract class Storage {
  abstract readonly name: Setup['backend'];
  abstract readonly backend: IdempotencyBackend;
  abstract readonly orders: OrderBook;
}

async function inRedis(url: string): Promise<Storage> {
  const client = new Redis(url, { lazyConnect: true });
  client.on('error', (error: Error) => console.warn(`Redis: ${error.message}`));
  await client.connect();
  return { name: 'Redis', backend: new RedisBackend({ client }), orders: new MemoryOrderBook() };
}

async function inPostgres(connectionString: string): Promise<Storage> {
  const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: 10_000 });
  const orders = new PostgresOrderBook(pool);
  await orders.createTable();
  return { name: 'PostgreSQL', backend: new PostgresBackend({ pool }), orders };
}

export async function openStorage(): Promise<Storage> {
  if (DATABASE_URL) return inPostgres(DATABASE_URL);
  if (REDIS_URL) return inRedis(REDIS_URL);
  return { name: 'memory', backend: new MemoryBackend(), orders: new MemoryOrderBook() };
}
