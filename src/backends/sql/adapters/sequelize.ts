import { hasMethods } from '../../../core/option-checks.js';
import type { Driver } from '../driver.js';
import { transactionEnded } from '../lending.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkDriver, checkUsage, ownPoolBeside } from './common.js';

type Hook = (tx: unknown) => unknown;

export interface SequelizeInstance<Tx> {
  transaction(options?: object): Promise<Tx>;
  getDialect(): string;
}

interface Namespace {
  run(task: () => void): unknown;
  set(name: string, value: unknown): unknown;
}

interface SequelizePool<Client> {
  maxSize: number;
  _factory: { create(): Promise<Client> };
}

/** What is used of a Sequelize beyond its types. */
interface Internals<Tx, Client> {
  options: { isolationLevel?: string | null };
  constructor: { _cls?: Namespace };
  transaction(options: object, body: Body<Tx>): Promise<unknown>;
  /** `write` is set with replicas. */
  connectionManager: { pool: SequelizePool<Client> & { write?: SequelizePool<Client> } };
}

const USAGE = 'sequelizeAdapter(sequelize)';

/** The app's `retry` would send a COMMIT that has failed again, and that one succeeds with nothing. */
const NO_RETRY = { max: 1, timeout: undefined };

export function adaptSequelize<Tx extends object, Client, Pool>(
  driver: Driver<Client, Pool>,
  instance: SequelizeInstance<Tx>,
): TransactionAdapter<Tx, Client, Pool> {
  checkUsage(USAGE, hasMethods(instance, 'transaction', 'getDialect'));
  checkDriver(USAGE, driver.dialect, instance.getDialect());
  const sequelize = instance as unknown as Internals<Tx, Client>;
  const stateOf = (tx: object): { connection: Client; finished?: string } =>
    tx as { connection: Client };
  const hooksOf = new WeakMap<Tx, Hook[]>();

  return {
    transaction: (body) =>
      sequelize.transaction({ retry: NO_RETRY }, (tx) =>
        inOwnContext(sequelize.constructor._cls, tx, body),
      ),
    // Past Sequelize, which would log the result, and repeat a statement that has failed.
    async query(tx, sql, parameters) {
      const { connection, finished } = stateOf(tx);
      if (finished) throw transactionEnded();
      return driver.query(connection, sql, parameters);
    },
    client: (tx) => stateOf(tx).connection,
    // Sequelize itself would call the hooks after a COMMIT that has failed, too.
    confine(tx) {
      const hooks: Hook[] = [];
      hooksOf.set(tx, hooks);
      Object.assign(tx, { afterCommit: (hook: Hook): void => void hooks.push(hook) });
    },
    async committed(tx) {
      for (const hook of hooksOf.get(tx) ?? []) await hook.call(tx, tx);
    },
    defaultIsolation: () => sequelize.options.isolationLevel ?? undefined,
    driverPool() {
      const { pool: pools } = sequelize.connectionManager;
      const pool = pools.write ?? pools;
      return ownPoolBeside(pool, driver, {
        size: pool.maxSize,
        open: () => pool._factory.create(),
      });
    },
  };
}

/**
 * After a transaction Sequelize clears its CLS context, so that a late query would commit through
 * the pool. A context of the work's own keeps the ended transaction, which refuses it.
 */
function inOwnContext<Tx>(namespace: Namespace | undefined, tx: Tx, body: Body<Tx>): Promise<void> {
  if (!namespace) return body(tx);
  return new Promise((resolve) => {
    namespace.run(() => {
      namespace.set('transaction', tx);
      resolve(body(tx));
    });
  });
}
