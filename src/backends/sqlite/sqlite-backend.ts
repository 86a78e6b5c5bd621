import type { BackendContext, Transactions } from '../../core/backend.js';
import { ANYTHING, checkOptions, type OptionCheck } from '../../core/option-checks.js';
import { DATABASE_CHECKS, DatabaseBackend } from '../shared/database-backend.js';
import type { DatabaseOptions } from '../shared/database-backend.js';
import type { Operation, Swept } from '../shared/operations.js';
import { objectTo } from '../shared/start-up-checks.js';
import { Batches } from './batches.js';
import { Connection } from './connection.js';
import { isDatabase, type SqliteDatabase } from './driver.js';
import { LOCATION_CHECKS, Schema, type Location } from './schema.js';

export interface SqliteBackendOptions extends Location, DatabaseOptions {
  /** The app's own database, of `better-sqlite3` or `node:sqlite`. The backend never closes it. */
  database: SqliteDatabase;
}

const CHECKS: Record<keyof SqliteBackendOptions, OptionCheck> = {
  database: ANYTHING,
  ...LOCATION_CHECKS,
  ...DATABASE_CHECKS,
};

/** Another process may be running the app's own migrations. */
const START_UP_WAIT_MS = 30_000;

function refuseTransactions(): never {
  throw new Error(
    "SQLite has one writer and the app has one connection, so a transaction that is held across awaits would take in other requests' writes and block every other key. Leave out `transaction`. Write in a step with onUnknown: 'rerun', and keep the step's key in a unique column.",
  );
}

/** Keeps records in a SQLite file, through the app's own connection. */
export class SqliteBackend extends DatabaseBackend {
  readonly transactions: Transactions = {
    check: refuseTransactions,
    run: async () => refuseTransactions(),
  };
  private readonly connection: Connection;
  private readonly schema: Schema;
  private readonly batches: Batches;

  constructor(options: SqliteBackendOptions) {
    super(options);
    if (!isDatabase(options?.database)) {
      throw new TypeError(
        "SqliteBackend needs a database: new SqliteBackend({ database }). It must be a Database of 'better-sqlite3', or a DatabaseSync of 'node:sqlite' on Node 22.16 or later, not a path or an ORM.",
      );
    }
    checkOptions('SqliteBackend', options, CHECKS);
    this.connection = new Connection(options.database);
    this.schema = new Schema(options.table);
    this.batches = new Batches(this.connection, this.schema);
  }

  useTimeout(storeTimeoutMs: number): void {
    this.batches.useTimeout(storeTimeoutMs);
  }

  protected async prepare(migrate: boolean, context: BackendContext): Promise<void> {
    const { connection, schema } = this;
    const risk = await connection.waitToRead(START_UP_WAIT_MS, () => this.risk());
    if (risk) objectTo(risk, context);
    if (await connection.waitToRead(START_UP_WAIT_MS, () => schema.isComplete(connection))) return;
    if (!migrate) {
      throw new Error(
        `The SQLite database lacks the table ${schema.table} or one of its companions, and migrate is false. Run the SQL of migrationSql().`,
      );
    }
    await schema.migrate(connection, START_UP_WAIT_MS);
  }

  protected perform(operation: Operation): Promise<unknown> {
    return operation.action === 'sweep'
      ? this.sweepInParts(operation)
      : this.batches.ask(operation);
  }

  /** A commit deletes fewer records than it may if they are large. */
  private async sweepInParts(sweep: Extract<Operation, { action: 'sweep' }>): Promise<Swept> {
    const part = (await this.batches.ask(sweep)) as Swept;
    const limit = sweep.limit - part.deleted;
    if (part.deleted === 0 || limit === 0) return part;
    const rest = await this.sweepInParts({ ...sweep, limit });
    return { ...rest, deleted: part.deleted + rest.deleted };
  }

  private risk(): string | undefined {
    if (!this.connection.file) {
      return "SqliteBackend's database is in memory or temporary, so a restart or a second process would run the work twice. Open it with the path of a file.";
    }
    const mode = this.connection.value<string>('PRAGMA main.journal_mode');
    if (mode !== 'off' && mode !== 'memory') return undefined;
    return `SqliteBackend's database has journal_mode = ${mode}, so a crash could destroy its records. Set PRAGMA journal_mode = WAL.`;
  }
}
