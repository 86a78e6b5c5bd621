import type { Pool } from 'pg';
import type { BackendContext, Transactions } from '../../core/backend.js';
import { ANYTHING, checkOptions } from '../../core/option-checks.js';
import type { OptionCheck } from '../../core/option-checks.js';
import { DATABASE_CHECKS, DatabaseBackend } from '../shared/database-backend.js';
import type { DatabaseOptions } from '../shared/database-backend.js';
import type { Operation } from '../shared/operations.js';
import { OwnPool } from '../sql/own-pool.js';
import { TRANSACTION_CHECKS, type TransactionOptions } from '../sql/transaction-adapter.js';
import { PostgresCarrier } from './carrier.js';
import { isPool, surviveBrokenConnections } from './connection.js';
import { itemOf } from './items.js';
import { LOCATION_CHECKS, Names, type Location } from './names.js';
import { prepareSchema } from './schema.js';
import type { TransactionAdapter } from './transaction-adapter.js';
import { PostgresTransactions } from './transactions.js';

export interface PostgresBackendOptions
  extends Location, DatabaseOptions, TransactionOptions<TransactionAdapter> {
  /** The app's own pool. The backend never ends it. Default: that of the `adapter`'s library. */
  pool?: Pool | undefined;
}

const CHECKS: Record<keyof PostgresBackendOptions, OptionCheck> = {
  pool: ANYTHING,
  ...LOCATION_CHECKS,
  ...DATABASE_CHECKS,
  ...TRANSACTION_CHECKS,
};

const NO_POOL =
  "PostgresBackend needs a pool: new PostgresBackend({ pool }). With Prisma or Kysely, pass the one that you gave the library, and with MikroORM 7 that of its connection's getNativeClient(). The other adapters bring their own, TypeORM's once its DataSource is initialized. The pool must be a Pool of the package 'pg', not a Client or a connection string.";

/** Keeps records in PostgreSQL, through the app's own pool. */
export class PostgresBackend extends DatabaseBackend {
  readonly transactions: Transactions & { storeTimeoutMs: number; warn: BackendContext['warn'] };
  private readonly pool: Pool;
  private readonly names: Names;
  private readonly carrier: PostgresCarrier;

  constructor(options: PostgresBackendOptions) {
    super(options);
    // Checked first, because checkOptions would print the password of a URL, or name a pool's field.
    const pool = options?.pool ?? options?.adapter?.driverPool?.();
    if (!pool || !isPool(pool)) throw new TypeError(NO_POOL);
    checkOptions('PostgresBackend', options, CHECKS);
    const { schema, table } = options;
    this.pool = pool;
    surviveBrokenConnections(pool);
    this.names = new Names(schema, table);
    this.carrier = new PostgresCarrier(pool, this.names);
    this.transactions = new PostgresTransactions({ ...options, pool }, this.names, this.carrier);
  }

  useTimeout(storeTimeoutMs: number): void {
    this.transactions.storeTimeoutMs = storeTimeoutMs;
    this.carrier.queue.useTimeout(storeTimeoutMs);
  }

  override async stop(): Promise<void> {
    this.carrier.stopped = true;
    await super.stop();
    if (this.pool instanceof OwnPool) this.pool.closeIdle();
  }

  protected async prepare(migrate: boolean, { warn }: BackendContext): Promise<void> {
    this.carrier.stopped = false;
    this.transactions.warn = warn;
    const warning = await prepareSchema(this.pool, this.names, migrate);
    if (warning) warn(warning);
  }

  protected perform(operation: Operation): Promise<unknown> {
    return this.carrier.ask(itemOf(operation));
  }
}
