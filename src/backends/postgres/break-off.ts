import type { Client, Pool, PoolClient } from 'pg';
import { withConnection } from './connection.js';

/** The transaction `id`, and the client under it if that is within reach. */
interface Target {
  readonly id?: string;
  readonly client?: PoolClient | undefined;
  readonly hasSaved?: boolean;
}

/** Ends a transaction that may be in the middle of a query. Never rejects. */
export async function breakOff(pool: Pool, target: Target, timeoutMs: number): Promise<void> {
  const { id, client, hasSaved } = target;
  void client?.end();
  // That alone would wait for a pipeline's answers, or for a peer that has gone silent.
  (client as Partial<Client> | undefined)?.connection?.stream.destroy();
  // A COMMIT that is under way may finish. The server itself ends one that never comes.
  if (hasSaved) return;

  // A server process keeps its locks until its query ends, and only then sees that the client has
  // gone. A client that is out of reach keeps its connection: it may have no listener for errors.
  const stop = client ? 'pg_terminate_backend' : 'pg_cancel_backend';
  // Found by its transaction, since behind a pooler the process may serve somebody else by now.
  const xid = BigInt.asUintN(32, BigInt(id!));
  const sql = `SET LOCAL ROLE NONE; SELECT ${stop}(pid) FROM pg_stat_activity WHERE backend_xid = '${xid}'`;
  try {
    await withConnection(pool, timeoutMs, async (query) => {
      await query(sql);
    });
  } catch {
    // The transaction still cannot commit, and the server ends it once its query has ended.
  }
}
