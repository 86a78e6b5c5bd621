import type { ChildProcess } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns';
import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
import { MysqlBackend } from 'nestjs-idempotency-keys/mysql';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { SqliteBackend } from 'nestjs-idempotency-keys/sqlite';
import { lockSqlite, openSqlite } from '../support/sqlite-file.js';

export type Driver = keyof typeof OPENERS;

/** Where a test keeps its records. `space` is a key prefix, a schema, a table or a collection. */
export interface Store {
  driver: Driver;
  url: string;
  space: string;
  /** On MongoDB, where the names of a replica set's members lead. */
  address?: string;
}

export interface Client {
  client: any;
  backendFor: (space: string) => IdempotencyBackend;
  close: () => unknown;
}

type Opener = (url: string, address?: string) => Promise<Client>;

export const newSpace = () => `test_${randomBytes(8).toString('hex')}`;

const ignore = () => undefined;
const cleanupIntervalMs = 200;

const onRedis = (client: any, close: () => unknown): Client => ({
  client,
  backendFor: (space) => new RedisBackend({ client, keyPrefix: `${space}:` }),
  close,
});

const mysql: Opener = async (url) => {
  const pool = (await import('mysql2/promise')).createPool(url);
  return {
    client: pool,
    backendFor: (table) => new MysqlBackend({ pool, table, cleanupIntervalMs }),
    close: () => pool.end(),
  };
};

/** Each loads only its own driver, and leaves it at its default settings, as an app would. */
const OPENERS = {
  ioredis: (async (url) => {
    const client = new (await import('ioredis')).Redis(url).on('error', ignore);
    return onRedis(client, () => client.disconnect());
  }) as Opener,
  'node-redis': (async (url) => {
    const { createClient } = await import('redis');
    const client = await createClient({ url }).on('error', ignore).connect();
    return onRedis(client, () => client.destroy());
  }) as Opener,
  pg: (async (url) => {
    const pool = new (await import('pg')).default.Pool({ connectionString: url });
    return {
      client: pool,
      backendFor: (schema) => new PostgresBackend({ pool, schema, cleanupIntervalMs }),
      close: () => pool.end(),
    };
  }) as Opener,
  mysql,
  mariadb: mysql,
  mongodb: (async (url, address) => {
    const { MongoClient } = await import('mongodb');
    const routed = address && {
      lookup: (_: string, how: any, done: any) => lookup(address, how, done),
    };
    const client = await new MongoClient(url, { ...routed }).connect();
    const db = client.db();
    return {
      client: db,
      backendFor: (collection) => new MongoBackend({ db, collection, cleanupIntervalMs }),
      close: () => client.close(),
    };
  }) as Opener,
  sqlite: (async (url) => {
    const database = openSqlite(url);
    return {
      client: database,
      backendFor: (table) => new SqliteBackend({ database, table, cleanupIntervalMs }),
      close: () => database.close(),
    };
  }) as Opener,
};

export const openClient = ({ driver, url, address }: Omit<Store, 'space'>) =>
  OPENERS[driver](url, address);

export async function openStore(store: Store) {
  const { client, backendFor, close } = await openClient(store);
  return { backend: backendFor(store.space), client, close };
}

/** A process that stopped in the middle of a commit would keep all others from writing to SQLite. */
export function pauseProcess(child: ChildProcess, { driver, url }: Store) {
  const unlock = driver === 'sqlite' ? lockSqlite(url) : undefined;
  child.kill('SIGSTOP');
  unlock?.();
}
