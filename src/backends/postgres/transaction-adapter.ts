import type { PoolClient } from 'pg';

export type Body<Tx> = (tx: Tx) => Promise<void>;

/** Lets a database library open the transaction, so that `attempt.tx` is that library's own. */
export interface TransactionAdapter<Tx = unknown> {
  /** Calls `body` once in a new transaction. Commits if it resolves, and rolls back if it rejects. */
  transaction(body: Body<Tx>): Promise<unknown>;
  /** Runs SQL with the parameters `$1`, `$2`…, each once and in order, in the transaction, and resolves to its rows. */
  query(tx: Tx, sql: string, parameters: unknown[]): Promise<unknown>;
  /** The client of `pg` under `tx`. Needed only from a library that has a pool of its own. */
  client?(tx: Tx): Promise<PoolClient> | PoolClient | undefined;
  /** Makes `tx` send nothing once its connection is back in the pool. Needed only from a library that would. */
  confine?(tx: Tx): void;
}

/** Runs one of the backend's own statements in a transaction, and resolves to its only row. */
export type RowQuery = (
  sql: string,
  parameters?: unknown[],
) => Promise<Record<string, string | null>>;

export function transactionEnded(): Error {
  return new Error(
    'attempt.tx was used after its transaction ended. Await all work that uses it, and nest with a savepoint, not with COMMIT or ROLLBACK.',
  );
}

/** A view of `base` in which `fields` stand in for its own. */
export function overriding<T extends object>(base: T, fields: object): T {
  return new Proxy(base, {
    get: (_, name): unknown => Reflect.get(Object.hasOwn(fields, name) ? fields : base, name),
  });
}
