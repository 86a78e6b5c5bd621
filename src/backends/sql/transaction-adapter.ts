import { hasMethods, timerMs, type OptionCheck } from '../../core/option-checks.js';

export type Body<Tx> = (tx: Tx) => Promise<void>;

/**
 * Lets a database library open the transaction, so that `attempt.tx` is that library's own.
 * `Client` and `Pool` are a connection and a pool of the database's driver.
 */
export interface TransactionAdapter<Tx = unknown, Client = unknown, Pool = unknown> {
  /** Calls `body` once in a new transaction. Commits if it resolves, and rolls back if it rejects. */
  transaction(body: Body<Tx>): Promise<unknown>;
  /**
   * Runs SQL in the transaction, and resolves to its rows if it has any. On PostgreSQL it has the
   * parameters `$1`, `$2`…, each once and in order. On MySQL it has none, and must be sent as text.
   */
  query(tx: Tx, sql: string, parameters: unknown[]): Promise<unknown>;
  /** The driver's connection under `tx`. Needed only from a library that has a pool of its own. */
  client?(tx: Tx): Promise<Client> | Client | undefined;
  /** Makes `tx` send nothing once its connection is back in the pool. Needed only from a library that would. */
  confine?(tx: Tx): void;
  /** Sends the writes that the library holds back. Called as the work returns, and before the save. */
  flush?(tx: Tx): Promise<unknown>;
  /** Called once the commit is confirmed. An error is logged, and does not fail the call. */
  committed?(tx: Tx): Promise<unknown>;
  /** The level that the library is set to. MySQL asks, because it begins the transaction anew. */
  defaultIsolation?(): string | undefined;
  /** The library's pool, or one of its size to the same database. With this, `pool` may be left out. */
  driverPool?(): Pool | undefined;
}

export interface TransactionOptions<Adapter> {
  /** The library that opens transactions. Default: the plain driver, on the pool. */
  adapter?: Adapter | undefined;
  /** Work that waits for a connection gets a 503 once no transaction has ended for this long. Default: 30 s. */
  transactionStallMs?: number | undefined;
}

export const DEFAULT_STALL_MS = 30_000;

export const TRANSACTION_CHECKS: Record<keyof TransactionOptions<unknown>, OptionCheck> = {
  adapter: {
    expected: 'a transaction adapter, such as typeOrmAdapter(dataSource)',
    // A TypeORM DataSource and a Sequelize have functions of the same two names.
    accepts: (it) =>
      hasMethods(it, 'transaction', 'query') &&
      !hasMethods(it, 'createQueryRunner') &&
      !hasMethods(it, 'getQueryInterface'),
    secret: true,
  },
  transactionStallMs: timerMs(1),
};
