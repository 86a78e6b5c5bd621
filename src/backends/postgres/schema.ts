import type { Pool } from 'pg';
import { messageOf } from '../../core/events.js';
import { checkOptions } from '../../core/option-checks.js';
import { withConnection } from './connection.js';
import { createRoutines } from './migrations/001-routines.js';
import { createTables } from './migrations/001-tables.js';
import { identifier, literal, LOCATION_CHECKS, Names, type Location } from './names.js';

/** Migration n is at index n - 1. One that has been released never changes. */
const MIGRATIONS: readonly ((names: Names) => string)[] = [
  (names) => createTables(names) + createRoutines(names),
];

/** Arbitrary. One lock serves all tables, because they may have to make the same schema. */
const MIGRATION_LOCK = 7_305_790_164_731_311;
const MIGRATION_TIMEOUT_MS = 60_000;

function hasVersionTable({ schema, table }: Names): string {
  return `EXISTS (SELECT FROM pg_tables WHERE schemaname = ${literal(schema)} AND tablename = ${literal(`${table}_version`)})`;
}

/** One statement, so that no client can stall while it holds the lock. */
function migrationsFor(names: Names): string {
  const version = names.of('version');
  const steps = MIGRATIONS.map(
    (migration, index) => `IF (SELECT version FROM ${version}) = ${index} THEN
${migration(names)}
UPDATE ${version} SET version = ${index + 1};
END IF;`,
  );
  return `DO $migrations$ BEGIN
PERFORM pg_advisory_xact_lock(${MIGRATION_LOCK});
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = ${literal(names.schema)}) THEN
  CREATE SCHEMA ${identifier(names.schema)};
END IF;
IF NOT ${hasVersionTable(names)} THEN
  CREATE TABLE ${version} (version integer PRIMARY KEY);
  INSERT INTO ${version} VALUES (0);
END IF;

${steps.join('\n\n')}
END $migrations$;
`;
}

/** The SQL that brings a database up to this release, from nothing or from any earlier one. */
export function migrationSql(location: Location = {}): string {
  checkOptions('migrationSql()', location, LOCATION_CHECKS);
  return migrationsFor(new Names(location));
}

/** Resolves once the schema is the one that this release expects. */
export function prepareSchema(pool: Pool, names: Names, migrate: boolean): Promise<void> {
  return withConnection(pool, MIGRATION_TIMEOUT_MS, async (query) => {
    const installed = async (): Promise<number> =>
      (await query(`SELECT 1 WHERE ${hasVersionTable(names)}`))
        ? Number(await query(`SELECT version::text FROM ${names.of('version')}`))
        : 0;

    let version = await installed();
    if (version < MIGRATIONS.length && migrate) {
      // At a higher level, a replica that waited for the lock would not see what was done meanwhile.
      await query(`SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${migrationsFor(names)}`).catch(
        (cause: unknown) => {
          throw new Error(
            `PostgresBackend could not set up ${names.records}: ${messageOf(cause)}. Choose another schema or table, or run migrationSql() as a role that may create them.`,
            { cause },
          );
        },
      );
      version = await installed();
    }
    if (version === MIGRATIONS.length) return;
    const remedy =
      version > MIGRATIONS.length
        ? 'Upgrade nestjs-idempotency-keys.'
        : 'Run the SQL of migrationSql(), or leave out migrate: false.';
    throw new Error(
      `${names.records} has schema version ${version}, and this release needs ${MIGRATIONS.length}. ${remedy}`,
    );
  });
}
