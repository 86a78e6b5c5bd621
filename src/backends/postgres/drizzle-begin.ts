import type { Pool, PoolClient } from 'pg';
import { overriding } from '../sql/lending.js';
import type { Body } from '../sql/transaction-adapter.js';
import { isPool } from './connection.js';

export type DrizzleDatabase<Tx> = { transaction(body: Body<Tx>): Promise<unknown> };

const POOL_NOT_FOUND =
  "drizzleAdapter() needs a database that takes its connections from a Pool of 'pg': drizzle(pool), from 'drizzle-orm/node-postgres' 0.45.";

/**
 * Drizzle never releases a connection whose BEGIN failed, so one failover could use up the pool for
 * good. This notes the connection that Drizzle takes from its private `session.client`.
 */
export class BeginGuard {
  private readonly db: DrizzleDatabase<unknown>;
  private readonly session: { client: Pool };

  constructor(given: DrizzleDatabase<unknown>) {
    // A database from withReplicas() hands its transactions to the primary.
    const { $primary: db = given } = given as { $primary?: DrizzleDatabase<unknown> };
    const { session } = db as { session?: { client: Pool } };
    // On one Client, transactions would share a connection, and one's rollback would end them all.
    if (!session || !isPool(session.client)) throw new TypeError(POOL_NOT_FOUND);
    this.db = db;
    this.session = session;
  }

  get pool(): Pool {
    return this.session.client;
  }

  transaction<Tx>(body: Body<Tx>): Promise<unknown> {
    return this.noting((client, begun) => {
      const session = overriding(this.session, { client });
      return overriding(this.db, { session }).transaction((tx) => {
        if (!begun()) throw new TypeError(POOL_NOT_FOUND);
        return body(tx as Tx);
      });
    });
  }

  /** For an `open` that holds the database itself. Drizzle asks the pool before its first await. */
  around<Tx>(open: DrizzleDatabase<Tx>['transaction'], body: Body<Tx>): Promise<unknown> {
    const { session } = this;
    const { client: pool } = session;
    return this.noting((client, begun) => {
      session.client = client;
      try {
        return open((tx) => {
          begun();
          return body(tx);
        });
      } finally {
        session.client = pool;
      }
    });
  }

  /** Closes the connection that `open` takes, unless it calls `begun`. That tells whether it took one. */
  private async noting(
    open: (pool: Pool, begun: () => boolean) => Promise<unknown>,
  ): Promise<unknown> {
    const { client: pool } = this.session;
    let release: PoolClient['release'] | undefined;
    let hasBegun = false;
    const connect = async (): Promise<PoolClient> => {
      const client = await pool.connect();
      release = client.release.bind(client);
      return client;
    };
    const begun = (): boolean => (hasBegun = release !== undefined);
    try {
      return await open(overriding(pool, { connect }), begun);
    } finally {
      try {
        if (!hasBegun) release?.(true);
      } catch {
        // A Drizzle without this fault has released it already.
      }
    }
  }
}
