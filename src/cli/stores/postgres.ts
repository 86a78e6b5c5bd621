import type * as Pg from 'pg';
import { withConnection, type Query } from '../../backends/postgres/connection.js';
import { codeOf } from '../../backends/postgres/errors.js';
import { LOCATION_CHECKS, Names, type Location } from '../../backends/postgres/names.js';
import { PostgresBackend } from '../../backends/postgres/postgres-backend.js';
import { REVISION } from '../../backends/postgres/routines.js';
import { migrateSchema, migrationSql, prepareSchema } from '../../backends/postgres/schema.js';
import { hasRecords } from '../../backends/postgres/tables.js';
import type { Arguments } from '../arguments.js';
import { DatabaseStore, nameFrom, type SchemaState } from './database-store.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

const UNDEFINED_FUNCTION = '42883';

/** The options that name each other table of records in the database. */
const OTHER_LOCATIONS = `SELECT coalesce(json_agg(format('--schema %L --table %L', nspname, relname) ORDER BY nspname, relname), '[]')::text
FROM (SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'r' AND (nspname, relname) <> ($1, $2) AND (SELECT count(*) = 3 FROM pg_attribute
    WHERE attrelid = c.oid AND attname IN ('claimed_at', 'ttl_ms', 'lease_ends_at'))
  LIMIT 5) found`;

function locationFrom(args: Arguments): Location {
  const { schema, table } = LOCATION_CHECKS;
  return { schema: nameFrom(args, 'schema', schema), table: nameFrom(args, 'table', table) };
}

export function sqlFor(args: Arguments): string {
  return migrationSql(locationFrom(args));
}

class PostgresStore extends DatabaseStore {
  readonly backend: PostgresBackend;
  private readonly names: Names;

  constructor(
    private readonly pool: Pg.Pool,
    given: Location,
    private readonly timeoutMs: number,
  ) {
    const names = new Names(given.schema, given.table);
    super('table', `${names.schema}.${names.table}`);
    this.names = names;
    this.backend = new PostgresBackend({ pool, ...given });
    this.backend.useTimeout(timeoutMs);
  }

  close(): void {
    void this.backend.stop();
    void this.pool.end();
  }

  protected async schemaState(): Promise<SchemaState> {
    if (!(await this.query(`SELECT 'yes' WHERE ${hasRecords(this.names)}`))) return 'missing';
    const revision = await this.query(`SELECT ${this.names.of('revision')}()`).catch((error) => {
      if (codeOf(error) !== UNDEFINED_FUNCTION) throw error;
    });
    return Number(revision) >= REVISION ? 'ready' : 'incomplete';
  }

  protected async hasAnyRecord(): Promise<boolean> {
    return Boolean(await this.query(`SELECT 'yes' FROM ${this.names.records} LIMIT 1`));
  }

  protected async otherLocations(): Promise<string[]> {
    const found = await this.query(OTHER_LOCATIONS, [this.names.schema, this.names.table]);
    return JSON.parse(found!) as string[];
  }

  protected async migrate(): Promise<string | undefined> {
    await migrateSchema(this.pool, this.names);
    return prepareSchema(this.pool, this.names, false);
  }

  private readonly query: Query = (...statement) =>
    withConnection(this.pool, this.timeoutMs, (query) => query(...statement));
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
