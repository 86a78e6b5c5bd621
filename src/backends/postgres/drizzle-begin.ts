import type { Pool, PoolClient } from 'pg';

export interface DrizzleDatabase<Tx> {
  transaction(body: (tx: Tx) => Promise<void>): Promise<unknown>;
}

function withField<T extends object>(base: T, name: string, value: unknown): T {
  return Object.create(base, { [name]: { value } }) as T;
}

/**
 * Drizzle never releases a connection whose BEGIN failed, so one failover could use up the pool for
 * good. This notes the connection that it takes. Where its insides differ, nothing is noted.
 */
export async function transactionWithoutLeak<Tx>(
  db: DrizzleDatabase<Tx>,
  body: (tx: Tx) => Promise<void>,
): Promise<unknown> {
  const { session } = db as { session?: { client?: Partial<Pool> } };
  const pool = session?.client;
  if (!pool?.connect) return db.transaction(body);

  let release: PoolClient['release'] | undefined;
  const watched = withField(pool, 'connect', async () => {
    const client = await pool.connect!();
    release = client.release.bind(client);
    return client;
  });
  try {
    return await withField(db, 'session', withField(session!, 'client', watched)).transaction(
      (tx) => {
        release = undefined;
        return body(tx);
      },
    );
  } finally {
    try {
      release?.(true);
    } catch {
      // A Drizzle without this fault has released it already.
    }
  }
}
