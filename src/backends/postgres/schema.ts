import type { Pool } from 'pg';
import { messageOf } from '../../core/events.js';
import { checkOptions } from '../../core/option-checks.js';
import { withConnection, type Query } from './connection.js';
import { identifier, literal, LOCATION_CHECKS, Names, type Location } from './names.js';
import { createRoutines, REVISION } from './sql/routines.js';
import { createTables } from './sql/tables.js';

/** Arbitrary. One lock serves all tables, because they may have to make the same schema. */
const MIGRATION_LOCK = 7_305_790_164_731_311;
const MIGRATION_TIMEOUT_MS = 60_000;

function hasVersionTable({ schema, table }: Names): string {
  return `EXISTS (SELECT FROM pg_tables WHERE schemaname = ${literal(schema)} AND tablename = ${literal(`${table}_version`)})`;
}

/** Revision 1 did not have the function that tells the revision. */
function hasRevisionFunction({ schema, table }: Names): string {
  return `EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
  WHERE nspname = ${literal(schema)} AND proname = ${literal(`${table}_revision`)})`;
}

/** One statement, so that no client can stall while it holds the lock. */
function migrationFor(names: Names): string {
  return `DO $migration$ BEGIN
PERFORM pg_advisory_xact_lock(${MIGRATION_LOCK});
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = ${literal(names.schema)}) THEN
  CREATE SCHEMA ${identifier(names.schema)};
END IF;
IF NOT ${hasVersionTable(names)} THEN
${createTables(names)}
ELSIF ${hasRevisionFunction(names)} THEN
  IF ${names.of('revision')}() >= ${REVISION} THEN RETURN; END IF;
END IF;
${createRoutines(names)}
END $migration$;
`;
}

/** The SQL that brings a database up to this release, from nothing or from any earlier one. */
export function migrationSql(location: Location = {}): string {
  checkOptions('migrationSql()', location, LOCATION_CHECKS);
  return migrationFor(new Names(location));
}

/** Whether this release's routines, or later ones, are there. Throws if those cannot serve it. */
async function isUpToDate(query: Query, names: Names): Promise<boolean> {
  if (!(await query(`SELECT 1 WHERE ${hasVersionTable(names)}`))) return false;
  const oldestServed = Number(await query(`SELECT version FROM ${names.of('version')}`));
  if (oldestServed > REVISION) {
    throw new Error(
      `${names.records} has schema version ${oldestServed}, and this release knows up to ${REVISION}. Upgrade nestjs-idempotency-keys.`,
    );
  }
  if (!(await query(`SELECT 1 WHERE ${hasRevisionFunction(names)}`))) return false;
  return Number(await query(`SELECT ${names.of('revision')}()`)) >= REVISION;
}

/** Resolves once the schema is one that this release can work on. */
export function prepareSchema(pool: Pool, names: Names, migrate: boolean): Promise<void> {
  return withConnection(pool, MIGRATION_TIMEOUT_MS, async (query) => {
    if (await isUpToDate(query, names)) return;
    if (!migrate) {
      throw new Error(
        `${names.records} is missing, or was set up by an earlier release. Run the SQL of migrationSql(), or leave out migrate: false.`,
      );
    }
    try {
      // At a higher level, a replica that waited for the lock would not see what was done meanwhile.
      await query(`SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${migrationFor(names)}`);
    } catch (cause) {
      throw new Error(
        `PostgresBackend could not set up ${names.records}: ${messageOf(cause)}. Choose another schema or table, or run migrationSql() as a role that may create them.`,
        { cause },
      );
    }
  });
}
