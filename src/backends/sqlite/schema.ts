import { checkOptions, type OptionCheck } from '../../core/option-checks.js';
import { checkSchemaVersion } from '../shared/start-up-checks.js';
import type { Connection } from './connection.js';

export interface Location {
  /** The table of records. Its name also starts that of every other object. Default: `idempotency_keys`. */
  table?: string | undefined;
}

export const LOCATION_CHECKS: Record<keyof Location, OptionCheck> = {
  table: {
    expected: 'a name without control characters that does not begin with sqlite_',
    accepts: (name) => typeof name === 'string' && /^(?!sqlite(_|$))\P{Cc}+$/iu.test(name),
  },
};

const SCHEMA_VERSION = 1;
const SUFFIXES = ['', '_by_expiry', '_label_parts', '_label_parts_by_id', '_version'] as const;
type Suffix = (typeof SUFFIXES)[number];

/** Tables that have the columns of a table of records. */
const TABLES_OF_RECORDS = `SELECT name FROM main.sqlite_master
  WHERE type = 'table' AND sql LIKE '%claimed_at%ttl_ms%lease_ends_at%' ORDER BY name`;

/** One backend's tables and indexes. */
export class Schema {
  constructor(readonly table = 'idempotency_keys') {}

  /** Qualified, so that no temporary or attached table is taken for it. */
  nameOf(suffix: Suffix): string {
    return `main.${this.quoted(suffix)}`;
  }

  /**
   * Makes whatever is missing. The index has unfinished records right after the newest finished
   * ones, so that a finish mostly writes one page of it and not two.
   */
  get sql(): string {
    return `CREATE TABLE IF NOT EXISTS ${this.nameOf('')} (
  id TEXT NOT NULL PRIMARY KEY,
  version INTEGER NOT NULL,
  fingerprint TEXT NOT NULL,
  owner TEXT NOT NULL,
  finished INTEGER NOT NULL,
  claimed_at INTEGER NOT NULL,
  ttl_ms INTEGER NOT NULL,
  expires_at INTEGER NOT NULL,
  lease_ends_at INTEGER NOT NULL,
  content BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS ${this.nameOf('_by_expiry')}
  ON ${this.quoted('')} (finished DESC, expires_at, id);
CREATE TABLE IF NOT EXISTS ${this.nameOf('_label_parts')} (
  position INTEGER PRIMARY KEY,
  id TEXT NOT NULL,
  content BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS ${this.nameOf('_label_parts_by_id')}
  ON ${this.quoted('_label_parts')} (id);
CREATE TABLE IF NOT EXISTS ${this.nameOf('_version')} (version INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO ${this.nameOf('_version')} VALUES (${SCHEMA_VERSION});
`;
  }

  /** Whether nothing is missing. Throws for tables that this release must not use. */
  isComplete(connection: Connection): boolean {
    const missing = SUFFIXES.filter((suffix) => !this.has(connection, suffix));
    if (!missing.includes('') && !this.exists(connection)) {
      throw new Error(
        `The SQLite database has a table ${this.table} that is not SqliteBackend's. Give the backend another name, with the option table.`,
      );
    }
    if (missing.includes('_version')) return false;
    const version = connection.value(`SELECT max(version) FROM ${this.nameOf('_version')}`);
    checkSchemaVersion(`The table ${this.table}`, Number(version), SCHEMA_VERSION);
    return missing.length === 0;
  }

  migrate(connection: Connection, limitMs: number): Promise<void> {
    return connection.waitToWrite(limitMs, () => {
      if (!this.isComplete(connection)) connection.exec(this.sql);
    });
  }

  exists(connection: Connection): boolean {
    const sql = `SELECT 1 FROM (${TABLES_OF_RECORDS}) WHERE name = ? COLLATE NOCASE`;
    return connection.rows(sql, this.table).length > 0;
  }

  /** The database's other tables of records. */
  others(connection: Connection): string[] {
    const sql = `SELECT name FROM (${TABLES_OF_RECORDS}) WHERE name <> ? COLLATE NOCASE`;
    return connection.rows<[string]>(sql, this.table).flat();
  }

  private has(connection: Connection, suffix: Suffix): boolean {
    const sql = 'SELECT 1 FROM main.sqlite_master WHERE name = ? COLLATE NOCASE';
    return connection.rows(sql, this.table + suffix).length > 0;
  }

  private quoted(suffix: Suffix): string {
    return `"${(this.table + suffix).replaceAll('"', '""')}"`;
  }
}

/** SQL that makes the backend's tables, for a migration tool. It is safe to run twice. */
export function migrationSql(location: Location = {}): string {
  checkOptions('migrationSql', location, LOCATION_CHECKS);
  return new Schema(location.table).sql;
}
