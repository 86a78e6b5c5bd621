import { hasMethods } from '../../core/option-checks.js';

export type Value = string | number | Uint8Array;

export interface SqliteStatement {
  all(...values: Value[]): unknown[];
  run(...values: Value[]): unknown;
}

/** A `Database` of `better-sqlite3`, or a `DatabaseSync` of `node:sqlite`. */
export interface SqliteDatabase {
  prepare(sql: string): SqliteStatement;
  exec(sql: string): unknown;
  close(): unknown;
  /** In `better-sqlite3`. */
  readonly inTransaction?: boolean;
  /** In `node:sqlite`, since Node 22.16. */
  readonly isTransaction?: boolean;
}

export type DatabaseClass = new (file: string, options: object) => SqliteDatabase;

export function isDatabase(value: unknown): value is SqliteDatabase {
  if (!hasMethods(value, 'prepare', 'exec', 'close')) return false;
  return 'inTransaction' in Object(value) || 'isTransaction' in Object(value);
}

export const isInTransaction = (database: SqliteDatabase): boolean =>
  database.inTransaction ?? database.isTransaction!;

/** Opens the database's file once more, with the same driver. */
export function openReader(database: SqliteDatabase, file: string): SqliteDatabase {
  // The constructor of an app's subclass may take anything and do anything.
  let prototype = Reflect.getPrototypeOf(database)!;
  while (Reflect.getPrototypeOf(Reflect.getPrototypeOf(prototype)!)) {
    prototype = Reflect.getPrototypeOf(prototype)!;
  }
  const readOnly = 'inTransaction' in database ? { readonly: true } : { readOnly: true };
  return new (prototype.constructor as DatabaseClass)(file, { ...readOnly, timeout: 0 });
}
