import { messageOf } from '../../core/events.js';
import { checkOptions } from '../../core/option-checks.js';
import { checkSchemaVersion } from '../shared/start-up-checks.js';
import type { Session } from './session.js';
import { text } from './sql.js';
import { LOCATION_CHECKS, Tables, type Location } from './tables.js';

const SCHEMA_VERSION = 1;
/** Starts each table's comment, which holds the version because a TRUNCATE leaves it. */
const MARK = 'nestjs-idempotency-keys, schema ';

const TABLE_OPTIONS = `ENGINE = InnoDB COMMENT = '${MARK}${SCHEMA_VERSION}'`;

// Text is binary, because the default collations ignore letter case. Times are milliseconds since
// 1970 on the server's clock. No comment is in the SQL, so that a tool can split it at semicolons.
const creations = ({ records, parts }: Tables): string[] => [
  `CREATE TABLE IF NOT EXISTS ${records} (
  id VARBINARY(43) NOT NULL PRIMARY KEY,
  fingerprint VARBINARY(43) NOT NULL,
  owner VARBINARY(43) NOT NULL,
  version INT NOT NULL,
  finished TINYINT NOT NULL DEFAULT 0,
  claimed_at BIGINT NOT NULL,
  ttl_ms BIGINT NOT NULL,
  expires_at BIGINT NOT NULL,
  lease_ends_at BIGINT NOT NULL,
  writes BIGINT NOT NULL DEFAULT 0,
  chain BIGINT NOT NULL DEFAULT 0,
  last_part BIGINT NOT NULL DEFAULT 0,
  tail MEDIUMBLOB NOT NULL,
  INDEX by_expiry (finished, expires_at, id)
) ${TABLE_OPTIONS}`,
  `CREATE TABLE IF NOT EXISTS ${parts} (
  id VARBINARY(43) NOT NULL,
  chain BIGINT NOT NULL,
  name BIGINT NOT NULL,
  previous BIGINT NOT NULL,
  claimed_at BIGINT NOT NULL,
  check_at BIGINT NOT NULL,
  content MEDIUMBLOB NOT NULL,
  PRIMARY KEY (id, chain, name),
  INDEX by_check (check_at, claimed_at)
) ${TABLE_OPTIONS}`,
];

/** The SQL that makes whichever of the backend's tables is missing: two statements, safe to run twice. */
export function migrationSql(location: Location = {}): string {
  checkOptions('migrationSql()', location, LOCATION_CHECKS);
  return `${creations(new Tables(location.table)).join(';\n')};\n`;
}

export async function createTables(session: Session, tables: Tables): Promise<void> {
  for (const sql of creations(tables)) await session.write(sql);
}

/** Throws if the table is there, but is not one that this release can work on. */
async function exists(session: Session, { database }: Tables, name: string): Promise<boolean> {
  const [found] = await session.readText(
    `SELECT engine, table_comment FROM information_schema.tables
    WHERE table_schema = ${database ? text(database) : 'DATABASE()'} AND table_name = ${text(name)} LIMIT 1`,
  );
  if (!found) return false;
  const [engine, comment] = found as [string, string];
  if (!comment.startsWith(MARK)) {
    throw new Error(
      `The table ${name} was not made by MysqlBackend or migrationSql(), or has lost its comment. Choose another name with the option table.`,
    );
  }
  const version = Number.parseInt(comment.slice(MARK.length), 10);
  checkSchemaVersion(`The table ${name}`, version, SCHEMA_VERSION);
  if (engine === 'InnoDB') return true;
  throw new Error(
    `The table ${name} uses ${engine}, which can lose records in a crash. Run: ALTER TABLE ${name} ENGINE = InnoDB`,
  );
}

/** The names of the tables that are not there, or that the user has no right on. */
export async function missingTables(session: Session, tables: Tables): Promise<string[]> {
  const missing = [];
  for (const name of [tables.recordsName, tables.partsName]) {
    if (!(await exists(session, tables, name))) missing.push(name);
  }
  return missing;
}

/** The tables of records in the connection's database. */
export async function tablesOfRecords(session: Session): Promise<string[]> {
  const names = await session.readText(
    `SELECT table_name FROM information_schema.columns
    WHERE table_schema = DATABASE() AND column_name = 'last_part' ORDER BY 1 LIMIT 5`,
  );
  return names.flat();
}

export async function prepareSchema(
  session: Session,
  tables: Tables,
  migrate: boolean,
): Promise<void> {
  const [missing] = await missingTables(session, tables);
  if (!missing) return;
  if (!migrate) {
    throw new Error(
      `The table ${missing} is missing, or the pool's user has no right on it. Run the SQL of migrationSql(), or leave out migrate: false.`,
    );
  }
  await createTables(session, tables).catch((cause: unknown) => {
    throw new Error(
      `MysqlBackend could not set up the table ${missing}: ${messageOf(cause).replace(/\.$/, '')}. To make its tables as another user, run the SQL of migrationSql().`,
      { cause },
    );
  });
}
