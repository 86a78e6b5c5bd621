import { startPostgres } from '../test/support/postgres-server.ts';
import { startRedis } from '../test/support/redis-server.ts';

/** Both as in production: Redis with AOF synced each second, PostgreSQL with every commit synced. */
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
};

export const BACKENDS = Object.keys(STORES);

/** The libraries that are compared with ours on each backend. */
export const RIVALS = {
  memory: ['node-idempotency'],
  redis: ['node-idempotency', 'Powertools'],
  postgres: ['plain SQL'],
};

export async function startStores(backends) {
  const stores = {};
  for (const backend of backends) stores[backend] = await STORES[backend]();
  return stores;
}

export async function clearStores(stores) {
  for (const store of Object.values(stores)) await store.clear();
}
