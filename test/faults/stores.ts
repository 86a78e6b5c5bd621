import { randomBytes } from 'node:crypto';
import { Redis } from 'ioredis';
import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import pg from 'pg';

export type Driver = 'ioredis' | 'node-redis' | 'pg';

/** Where a test keeps its records. `space` is a key prefix or a schema. */
export interface Store {
  driver: Driver;
  url: string;
  space: string;
}

export const newSpace = () => `test_${randomBytes(8).toString('hex')}`;

const ignore = () => undefined;

/** Opens a client with its driver's default settings, as an app would. */
export async function openStore({ driver, url, space }: Store): Promise<{
  backend: IdempotencyBackend;
  client: any;
  close: () => unknown;
}> {
  if (driver === 'pg') {
    const pool = new pg.Pool({ connectionString: url });
    const backend = new PostgresBackend({ pool, schema: space, cleanupIntervalMs: 200 });
    return { backend, client: pool, close: () => pool.end() };
  }
  const keyPrefix = `${space}:`;
  if (driver === 'ioredis') {
    const client = new Redis(url).on('error', ignore);
    const backend = new RedisBackend({ client, keyPrefix });
    return { backend, client, close: () => client.disconnect() };
  }
  const { createClient } = await import('redis');
  const client = await createClient({ url }).on('error', ignore).connect();
  return {
    backend: new RedisBackend({ client, keyPrefix }),
    client,
    close: () => client.destroy(),
  };
}
