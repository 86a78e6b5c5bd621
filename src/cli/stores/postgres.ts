import type * as Pg from 'pg';
import { withConnection, type Query } from '../../backends/postgres/connection.js';
import { codeOf } from '../../backends/postgres/errors.js';
import { LOCATION_CHECKS, Names, type Location } from '../../backends/postgres/names.js';
import { PostgresBackend } from '../../backends/postgres/postgres-backend.js';
import { REVISION } from '../../backends/postgres/routines.js';
import { migrateSchema, migrationSql, prepareSchema } from '../../backends/postgres/schema.js';
import { hasRecords } from '../../backends/postgres/tables.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

const UNDEFINED_FUNCTION = '42883';

/** The options that name each other table of records in the database. */
const OTHER_LOCATIONS = `SELECT string_agg(format('--schema %L --table %L', nspname, relname), ' or ' ORDER BY nspname, relname)
FROM (SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'r' AND (nspname, relname) <> ($1, $2) AND (SELECT count(*) = 3 FROM pg_attribute
    WHERE attrelid = c.oid AND attname IN ('claimed_at', 'ttl_ms', 'lease_ends_at'))
  LIMIT 5) found`;

function locationFrom(args: Arguments): Location {
  const location = { schema: args.text('schema'), table: args.text('table') };
  for (const name of ['schema', 'table'] as const) {
    const { accepts, expected } = LOCATION_CHECKS[name];
    if (location[name] && !accepts(location[name])) badUsage(`--${name} must be ${expected}.`);
  }
  return location;
}

export function sqlFor(args: Arguments): string {
  return migrationSql(locationFrom(args));
}

class PostgresStore implements Store {
  readonly backend: PostgresBackend;
  readonly location: string;
  private readonly names: Names;

  constructor(
    private readonly pool: Pg.Pool,
    given: Location,
    private readonly timeoutMs: number,
  ) {
    this.backend = new PostgresBackend({ pool, ...given });
    this.backend.useTimeout(timeoutMs);
    this.names = new Names(given.schema, given.table);
    this.location = `table ${this.names.schema}.${this.names.table}`;
  }

  /** Unlike the backend's own check, this asks for no right to write. */
  async check(): Promise<void> {
    if (!(await this.exists())) {
      const remedy =
        (await this.elsewhere()) ??
        'Check the database in the URL. If the app has never run on it, the subcommand migrate makes the table.';
      throw new Failure('failed', `The database has no ${this.location} for records. ${remedy}`);
    }
    const revision = await this.query(`SELECT ${this.names.of('revision')}()`).catch((error) => {
      if (codeOf(error) !== UNDEFINED_FUNCTION) throw error;
    });
    if (Number(revision) >= REVISION) return;
    throw new Failure(
      'failed',
      `The ${this.location} was set up by an earlier release, or has lost its routines. Run the subcommand migrate first. The app can keep running.`,
    );
  }

  async checkEmptiness(): Promise<string | undefined> {
    if (await this.query(`SELECT 'yes' FROM ${this.names.records} LIMIT 1`)) return undefined;
    const remedy = (await this.elsewhere()) ?? 'If the app has had calls, check the URL.';
    return `The ${this.location} has no record, not even a finished one. ${remedy}`;
  }

  async planMigration(): ReturnType<NonNullable<Store['planMigration']>> {
    const effect = (await this.exists())
      ? 'The tables and routines will be brought up to this release. Every record stays.'
      : `The tables and routines will be created. ${(await this.elsewhere()) ?? ''}`.trim();
    const run = async (): Promise<string | undefined> => {
      await migrateSchema(this.pool, this.names);
      return prepareSchema(this.pool, this.names, false);
    };
    return { effect, run };
  }

  close(): void {
    void this.backend.stop();
    void this.pool.end();
  }

  private readonly query: Query = (...statement) =>
    withConnection(this.pool, this.timeoutMs, (query) => query(...statement));

  private async exists(): Promise<boolean> {
    return Boolean(await this.query(`SELECT 'yes' WHERE ${hasRecords(this.names)}`));
  }

  private async elsewhere(): Promise<string | undefined> {
    const choices = await this.query(OTHER_LOCATIONS, [this.names.schema, this.names.table]);
    return choices && `There is another table for records: try ${choices}.`;
  }
}

export function connectPostgres(url: StoreUrl, args: Arguments, timeoutMs: number): Store {
  const location = locationFrom(args);
  const { Pool } = loadDriver('pg').driver as typeof Pg;
  const pool = new Pool({
    connectionString: url.text,
    connectionTimeoutMillis: timeoutMs,
    fallback_application_name: 'idempotency-keys',
    max: 3,
  });
  return new PostgresStore(pool, location, timeoutMs);
}
