import { MongoClient } from 'mongodb';
import { startMongo } from '../test/support/mongodb-server.ts';
import { queryOnce, startMysql } from '../test/support/mysql-server.ts';
import { startPostgres } from '../test/support/postgres-server.ts';
import { startRedis } from '../test/support/redis-server.ts';
import { newSqliteFile } from '../test/support/sqlite-file.ts';

async function mysqlStore(flavour) {
  const server = await startMysql(flavour);
  const clear = async () => {
    await server.query('DROP DATABASE app');
    await queryOnce(server.url.replace(/app$/, ''), 'CREATE DATABASE app');
  };
  return { ...server, clear };
}

/** All as in production: Redis with AOF synced each second, the others with every commit synced. */
const STORES = {
  memory: async () => ({ clear() {}, stop() {} }),
  async redis() {
    // A rewrite would take a core from whichever contestant is running.
    const server = await startRedis({ config: ['auto-aof-rewrite-percentage 0'] });
    return { ...server, clear: () => server.command('FLUSHALL') };
  },
  async postgres() {
    const server = await startPostgres({ config: ['fsync=on'] });
    return {
      ...server,
      clear: () => server.query('DROP SCHEMA public CASCADE; CREATE SCHEMA public'),
    };
  },
  mysql: () => mysqlStore('mysql'),
  mariadb: () => mysqlStore('mariadb'),
  async mongodb() {
    const server = await startMongo();
    const clear = async () => {
      const client = new MongoClient(server.url);
      await client.db().dropDatabase();
      await client.close();
    };
    return { ...server, clear };
  },
  async sqlite() {
    let file = await newSqliteFile();
    return {
      get url() {
        return file.url;
      },
      clear: async () => void ([, file] = await Promise.all([file.stop(), newSqliteFile()])),
      stop: () => file.stop(),
    };
  },
};

export const BACKENDS = Object.keys(STORES);

/** The libraries that are compared with ours on each backend. */
export const RIVALS = {
  memory: ['node-idempotency'],
  redis: ['node-idempotency', 'Powertools'],
  postgres: ['plain statements'],
  mysql: ['plain statements'],
  mariadb: ['plain statements'],
  mongodb: ['plain statements'],
  sqlite: ['plain statements'],
};

export async function startStores(backends) {
  const stores = {};
  for (const backend of backends) stores[backend] = await STORES[backend]();
  return stores;
}

export async function clearStores(stores) {
  for (const store of Object.values(stores)) await store.clear();
}
