import { hasMethods, timerMs, type OptionCheck } from '../../core/option-checks.js';
import type { SqlIsolation } from '../../core/transaction-types.js';

export type Body<Tx> = (tx: Tx) => Promise<void>;

/**
 * Lets a database library open the transaction, so that `attempt.tx` is that library's own.
 * `Client` is a connection of the database's driver.
 */
export interface TransactionAdapter<Tx = unknown, Client = unknown> {
  /**
   * Calls `body` once in a new transaction. Commits if it resolves, and rolls back if it rejects.
   * Only MySQL passes `isolation`, because it cannot set the level of a transaction that has begun.
   */
  transaction(body: Body<Tx>, isolation?: SqlIsolation): Promise<unknown>;
  /**
   * Runs SQL in the transaction, and resolves to its rows if it has any. The parameters appear each
   * once and in order: as `$1`, `$2`… on PostgreSQL, and as `?` on MySQL.
   */
  query(tx: Tx, sql: string, parameters: unknown[]): Promise<unknown>;
  /** The driver's connection under `tx`. Needed only from a library that has a pool of its own. */
  client?(tx: Tx): Promise<Client> | Client | undefined;
  /** Makes `tx` send nothing once its connection is back in the pool. Needed only from a library that would. */
  confine?(tx: Tx): void;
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
