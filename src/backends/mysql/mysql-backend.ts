import { NothingWritten, type BackendContext, type Transactions } from '../../core/backend.js';
import { ANYTHING, checkOptions, type OptionCheck } from '../../core/option-checks.js';
import { DATABASE_CHECKS, DatabaseBackend } from '../shared/database-backend.js';
import type { DatabaseOptions } from '../shared/database-backend.js';
import type { Operation } from '../shared/operations.js';
import { OwnPool } from '../sql/own-pool.js';
import { TRANSACTION_CHECKS } from '../sql/transaction-adapter.js';
import type { TransactionAdapter, TransactionOptions } from '../sql/transaction-adapter.js';
import { MysqlCarrier } from './carrier.js';
import { checkDriver } from './driver-check.js';
import { poolOf, type AnyPool } from './pool.js';
import { prepareSchema } from './schema.js';
import { checkServer } from './server-check.js';
import { withSession } from './session.js';
import { checkTokens, STATEMENT_BYTES } from './sql.js';
import { LOCATION_CHECKS, Tables, type Location } from './tables.js';
import { MysqlTransactions } from './transactions.js';

export interface MysqlBackendOptions
  extends Location, DatabaseOptions, TransactionOptions<TransactionAdapter> {
  /** The app's own pool, of `mysql2` or `mysql2/promise`. The backend never ends it. Default: that of the `adapter`'s library. */
  pool?: AnyPool | undefined;
}

const CHECKS: Record<keyof MysqlBackendOptions, OptionCheck> = {
  pool: ANYTHING,
  ...LOCATION_CHECKS,
  ...DATABASE_CHECKS,
  ...TRANSACTION_CHECKS,
};

const START_TIMEOUT_MS = 60_000;

/** Keeps records in MySQL or MariaDB, through the app's own pool. */
export class MysqlBackend extends DatabaseBackend {
  readonly transactions: Transactions &
    Pick<MysqlTransactions, 'storeTimeoutMs' | 'variables' | 'warn'>;
  private readonly carrier: MysqlCarrier;

  constructor(options: MysqlBackendOptions) {
    super(options);
    // Checked first, because checkOptions would print the password of a URL, or name a pool's field.
    const pool = poolOf(options?.pool ?? options?.adapter?.driverPool?.());
    if (!pool) {
      throw new TypeError(
        "MysqlBackend needs a pool: new MysqlBackend({ pool }). With Prisma, or TypeORM with replication, pass one to the primary, and with MikroORM 7 that of its connection's getNativeClient(). The other adapters bring their own, TypeORM's once its DataSource is initialized. The pool must come from createPool() of the package 'mysql2', and not be a connection, a pool cluster or a URL.",
      );
    }
    checkOptions('MysqlBackend', options, CHECKS);
    const tables = new Tables(options.table, pool.config.connectionConfig.database);
    this.carrier = new MysqlCarrier(pool, tables);
    this.transactions = new MysqlTransactions(options, this.carrier);
  }

  useTimeout(storeTimeoutMs: number): void {
    this.transactions.storeTimeoutMs = storeTimeoutMs;
    this.carrier.queue.useTimeout(storeTimeoutMs);
  }

  override async stop(): Promise<void> {
    this.carrier.stopped = true;
    await super.stop();
    if (this.carrier.pool instanceof OwnPool) this.carrier.pool.closeIdle();
  }

  protected async prepare(migrate: boolean, context: BackendContext): Promise<void> {
    const { carrier } = this;
    carrier.stopped = false;
    this.transactions.warn = context.warn;
    await checkDriver(carrier.pool, START_TIMEOUT_MS);
    await withSession(carrier.pool, START_TIMEOUT_MS, async (session) => {
      this.transactions.variables = await checkServer(session, context);
      await prepareSchema(session, carrier.tables, migrate);
    });
  }

  protected async perform(operation: Operation): Promise<unknown> {
    if ('id' in operation) checkTokens(operation);
    if (operation.action === 'claim' && Buffer.byteLength(operation.label) > STATEMENT_BYTES) {
      throw new NothingWritten(`The key and its scope take more than ${STATEMENT_BYTES} bytes.`);
    }
    return this.carrier.queue.ask(operation);
  }
}
