import type { Pool, PoolClient } from 'pg';
import { isPool } from './connection.js';
import { overriding, type Body } from './transaction-adapter.js';

export interface DrizzleDatabase<Tx> {
  transaction(body: Body<Tx>): Promise<unknown>;
}

const POOL_NOT_FOUND =
  "drizzleAdapter() needs a database that takes its connections from a Pool of 'pg': drizzle(pool), from 'drizzle-orm/node-postgres' 0.45.";

/**
 * Drizzle never releases a connection whose BEGIN failed, so one failover could use up the pool for
 * good. This notes the connection that Drizzle takes from its private `session.client`.
 */
export function withoutLeak<Tx>(given: DrizzleDatabase<Tx>): DrizzleDatabase<Tx>['transaction'] {
  // A database from withReplicas() hands its transactions to the primary.
  const { $primary: db = given } = given as { $primary?: DrizzleDatabase<Tx> };
  const { session } = db as { session?: { client: Pool } };
  // On one Client, transactions would share a connection, and one's rollback would end them all.
  if (!session || !isPool(session.client)) throw new TypeError(POOL_NOT_FOUND);

  return async (body) => {
    let release: PoolClient['release'] | undefined;
    const connect = async (): Promise<PoolClient> => {
      const client = await session.client.connect();
      release = client.release.bind(client);
      return client;
    };
    const noting = overriding(session, { client: overriding(session.client, { connect }) });
    try {
      return await overriding(db, { session: noting }).transaction((tx) => {
        if (!release) throw new TypeError(POOL_NOT_FOUND);
        release = undefined;
        return body(tx);
      });
    } finally {
      try {
        release?.(true);
      } catch {
        // A Drizzle without this fault has released it already.
      }
    }
  };
}
