import type { Pool } from 'pg';
import { messageOf } from '../../core/events.js';
import { checkOptions } from '../../core/option-checks.js';
import { checkSchemaVersion } from '../shared/start-up-checks.js';
import { withConnection, type Query } from './connection.js';
import { codeOf, explained } from './errors.js';
import { exposureWarning, missingRights, revokeUnwanted, unwantedGrants } from './grants.js';
import { identifier, literal, LOCATION_CHECKS, Names, type Location } from './names.js';
import { createRoutines, REVISION, ROUTINES } from './routines.js';
import { hasRecords, hasRelation, tableParts } from './tables.js';

/** Arbitrary. One lock serves all tables, because they may have to make the same schema. */
const MIGRATION_LOCK = 7_305_790_164_731_311;
const MIGRATION_TIMEOUT_MS = 60_000;
const READ_ONLY = '25006';

function hasRoutines({ schema, table }: Names, suffixes: readonly string[]): string {
  const routines = suffixes.map((suffix) => literal(`${table}_${suffix}`));
  return `(SELECT count(*) >= ${routines.length} FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
  WHERE nspname = ${literal(schema)} AND proname IN (${routines.join(', ')}))`;
}

/** One statement, so that no client can stall while it holds the lock. */
function migration(names: Names, ownerIsTheApp: boolean): string {
  const createMissing = tableParts(names).map(
    ({ isThere, create }) => `IF NOT ${isThere} THEN\n${create}\nEND IF;`,
  );
  return `DO $migration$
DECLARE
  keeps_routines boolean := false;
BEGIN
PERFORM pg_advisory_xact_lock(${MIGRATION_LOCK});
-- Those of a later release stay, unless they have lost their tables.
IF ${hasRecords(names)} AND ${hasRoutines(names, ROUTINES)} THEN
  keeps_routines := ${names.of('revision')}() >= ${REVISION};
END IF;
${createMissing.join('\n')}
-- Replicas of revision 1 start only while this is 1.
IF NOT EXISTS (SELECT FROM ${names.of('version')}) THEN
  INSERT INTO ${names.of('version')} VALUES (1);
END IF;
${revokeUnwanted(names, ownerIsTheApp)}
IF keeps_routines THEN RETURN; END IF;
${createRoutines(names)}
END $migration$;
`;
}

/** The SQL that brings a database up to this release: from nothing, from any earlier one, or from a part of either. */
export function migrationSql(location: Location = {}): string {
  checkOptions('migrationSql()', location, LOCATION_CHECKS);
  return migration(new Names(location.schema, location.table), false);
}

const holds = async (query: Query, condition: string): Promise<boolean> =>
  Boolean(await query(`SELECT 'yes' WHERE ${condition}`));

/** The oldest revision that can work here, if the database says. Throws if that is a later one. */
async function oldestServed(query: Query, names: Names): Promise<string | undefined> {
  if (!(await holds(query, hasRelation(names, `${names.table}_version`)))) return undefined;
  const version = await query(`SELECT version::text FROM ${names.of('version')}`);
  checkSchemaVersion(names.records, Number(version), REVISION);
  return version;
}

/** Whether every table is there, with this release's routines or later ones. */
async function isComplete(query: Query, names: Names): Promise<boolean> {
  const conditions = [
    ...tableParts(names).map((part) => part.isThere),
    hasRoutines(names, ROUTINES),
  ];
  if (!(await holds(query, conditions.join(' AND ')))) return false;
  return holds(query, `${names.of('revision')}() >= ${REVISION}`);
}

function runMigration(query: Query, names: Names, ownerIsTheApp: boolean): Promise<unknown> {
  // At a higher level, a replica that waited for the lock would not see what was done meanwhile.
  return query(
    `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${migration(names, ownerIsTheApp)}`,
  );
}

/** Runs what `migrationSql()` gives, as a role that need not be the app's. */
export async function migrateSchema(pool: Pool, names: Names): Promise<void> {
  await withConnection(pool, MIGRATION_TIMEOUT_MS, (query) => runMigration(query, names, false));
}

async function migrateAsTheApp(query: Query, names: Names): Promise<void> {
  // Only revision 1 lacks this routine. An app that upgrades it owns the tables, and needs no grant.
  const ownerIsTheApp = !(await holds(query, hasRoutines(names, ['revision'])));
  try {
    await runMigration(query, names, ownerIsTheApp);
  } catch (cause) {
    if (codeOf(cause) === READ_ONLY) throw cause;
    throw new Error(
      `PostgresBackend could not set up ${names.records}: ${messageOf(cause)}. Choose another schema or table, or run migrationSql() as a role that may create them.`,
      { cause },
    );
  }
}

async function checkRights(query: Query, names: Names): Promise<void> {
  const missing = await query(missingRights(names));
  if (!missing) return;
  const role = await query('SELECT quote_ident(current_user)');
  throw new Error(
    `The role ${role} lacks ${missing}. Run: GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${identifier(names.schema)} TO ${role}`,
  );
}

/** Resolves once the schema is one that this release can work on, to a warning if there is one. */
export function prepareSchema(
  pool: Pool,
  names: Names,
  migrate: boolean,
): Promise<string | undefined> {
  return withConnection(pool, MIGRATION_TIMEOUT_MS, async (query) => {
    await checkRights(query, names);
    const hasVersion = (await oldestServed(query, names)) !== undefined;
    const complete = await isComplete(query, names);
    if (migrate) {
      const isExposed = await holds(query, `EXISTS (SELECT FROM ${unwantedGrants(names)})`);
      if (!complete || !hasVersion || isExposed) await migrateAsTheApp(query, names);
    } else if (!complete) {
      throw new Error(
        `${names.records} is missing or incomplete, or was set up by an earlier release. Run the SQL of migrationSql(), or leave out migrate: false.`,
      );
    }
    return query(exposureWarning(names));
  }).catch((error: unknown) => {
    throw explained(error);
  });
}
