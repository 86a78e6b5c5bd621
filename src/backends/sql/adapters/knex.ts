import { hasMethods } from '../../../core/option-checks.js';
import type { Driver } from '../driver.js';
import { transactionEnded } from '../lending.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkDriver, checkUsage, ownPoolBeside } from './common.js';

export interface KnexTransaction {
  client: { acquireConnection(): unknown };
  isCompleted(): boolean;
  on(event: 'query-error', listener: () => void): unknown;
}

export interface KnexInstance<Tx> {
  /** Only names the type of a transaction, which the overloads of `transaction` hide. */
  transactionProvider(): () => Promise<Tx>;
}

/** What is used of a Knex beyond its types. `creator` is how its pool opens a connection. */
interface Internals<Client, Pool> {
  isTransaction?: boolean;
  transaction(body: Body<never>): Promise<unknown>;
  client: {
    driverName: string;
    config: { connectionPool?: Pool };
    pool?: { max: number; creator?: () => Promise<Client> };
  };
}

export function adaptKnex<Tx extends KnexTransaction, Client, Pool>(
  driver: Driver<Client, Pool>,
  instance: KnexInstance<Tx>,
  usage = 'knexAdapter(knex)',
): TransactionAdapter<Tx, Client, Pool> {
  const knex = instance as unknown as Internals<Client, Pool>;
  // In a transaction, the next one would be a savepoint, whose end commits nothing.
  checkUsage(usage, hasMethods(knex, 'transactionProvider') && !knex.isTransaction);
  checkDriver(usage, driver.name, knex.client.driverName);
  const clientOf = (tx: Tx): Promise<Client> => tx.client.acquireConnection() as Promise<Client>;

  return {
    transaction: (body) => knex.transaction(body),
    // Past Knex, whose listeners would see the result, and whose hooks would rewrite the answer.
    async query(tx, sql, parameters) {
      const client = await clientOf(tx);
      if (tx.isCompleted()) throw transactionEnded();
      return driver.query(client, sql, parameters);
    },
    client: clientOf,
    confine: (tx) => void clientOf(tx).then((client) => disposeOnEnd(tx, client as Ending)),
    driverPool() {
      const { pool, config } = knex.client;
      if (!pool?.creator) return config.connectionPool;
      return ownPoolBeside(pool, driver, { size: pool.max, open: pool.creator });
    },
  };
}

type Ending = { end(...args: unknown[]): unknown };

/**
 * The backend closes a connection whose transaction has gone wrong. Knex notices only when the
 * socket has closed, and by then has lent the connection to the next in its queue.
 */
function disposeOnEnd(tx: KnexTransaction, client: Ending): void {
  const dispose = (): boolean =>
    Reflect.set(client, '__knex__disposed', 'The connection was closed.');
  // Knex hears of a failed COMMIT before the backend hears that the transaction is over.
  tx.on('query-error', () => tx.isCompleted() && dispose());
  client.end = (...args) => {
    dispose();
    return (Object.getPrototypeOf(client) as Ending).end.apply(client, args);
  };
}
