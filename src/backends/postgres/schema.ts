import type { Pool } from 'pg';
import { messageOf } from '../../core/events.js';
import { checkOptions } from '../../core/option-checks.js';
import { withConnection, type Query } from './connection.js';
import { createPartsTable } from './label-parts.js';
import { identifier, literal, LOCATION_CHECKS, Names, type Location } from './names.js';
import { createRoutines, REVISION } from './routines.js';

/** Arbitrary. One lock serves all tables, because they may have to make the same schema. */
const MIGRATION_LOCK = 7_305_790_164_731_311;
const MIGRATION_TIMEOUT_MS = 60_000;

/** The same in every release so far. Replicas of an earlier one work on these too. */
const createTables = (names: Names): string => `
-- Times are milliseconds since 1970 on this server's clock.
CREATE TABLE ${names.records} (
  claimed_at bigint NOT NULL,
  ttl_ms bigint NOT NULL,
  -- An unfinished record also lives while it has a lease.
  expires_at bigint NOT NULL,
  -- Until the first renewal.
  lease_ends_at bigint NOT NULL,
  version integer NOT NULL,
  id text COLLATE "C" PRIMARY KEY,
  fingerprint text NOT NULL,
  owner text COLLATE "C" NOT NULL,
  label bytea,
  result bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX ${identifier(`${names.table}_finished`)} ON ${names.records} (expires_at) WHERE result IS NOT NULL;
CREATE INDEX ${identifier(`${names.table}_unfinished`)} ON ${names.records} (expires_at, id) WHERE result IS NULL;

-- A renewal that changed the record's own row would make its owner's transaction fail at
-- REPEATABLE READ and above.
CREATE TABLE ${names.of('renewals')} (
  id text COLLATE "C" PRIMARY KEY REFERENCES ${names.records} ON DELETE CASCADE,
  lease_ends_at bigint NOT NULL
);

-- One call. Start and size mark its label or result among the bytes of the batch. Callers fill the
-- fields by position, so none can be added: each routine names what detail and size are to it.
CREATE TYPE ${names.of('item')} AS (
  action text, id text COLLATE "C", owner text COLLATE "C", detail text COLLATE "C", version integer,
  lease_ms bigint, ttl_ms bigint, keep_ms bigint, start integer, size integer);

-- The oldest revision of the routines whose callers can work here. Those of revision 1 start only
-- while it is 1.
CREATE TABLE ${names.of('version')} (version integer PRIMARY KEY);
INSERT INTO ${names.of('version')} VALUES (1);`;

const hasVersionTable = ({ schema, table }: Names): string =>
  `EXISTS (SELECT FROM pg_tables WHERE schemaname = ${literal(schema)} AND tablename = ${literal(`${table}_version`)})`;

/** Revision 1 did not have the function that tells the revision. */
const hasRevisionFunction = ({ schema, table }: Names): string =>
  `EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
  WHERE nspname = ${literal(schema)} AND proname = ${literal(`${table}_revision`)})`;

/** The SQL that brings a database up to this release, from nothing or from any earlier one. */
export function migrationSql(location: Location = {}): string {
  checkOptions('migrationSql()', location, LOCATION_CHECKS);
  const names = new Names(location.schema, location.table);
  // One statement, so that no client can stall while it holds the lock.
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
IF NOT ${hasRevisionFunction(names)} THEN
${createPartsTable(names)}
END IF;
${createRoutines(names)}
END $migration$;
`;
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
    const migration = migrationSql({ schema: names.schema, table: names.table });
    // At a higher level, a replica that waited for the lock would not see what was done meanwhile.
    await query(`SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${migration}`).catch((cause) => {
      throw new Error(
        `PostgresBackend could not set up ${names.records}: ${messageOf(cause)}. Choose another schema or table, or run migrationSql() as a role that may create them.`,
        { cause },
      );
    });
  });
}
