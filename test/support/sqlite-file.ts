import { mkdtemp, rm } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** `node:sqlite` needs a current Node, on which `npm run test:package` runs these suites again. */
export const SQLITE_DRIVER = process.env.SQLITE_DRIVER ?? 'better-sqlite3';

export function openSqlite(url: string) {
  const Database =
    SQLITE_DRIVER === 'node:sqlite'
      ? (process.getBuiltinModule('node:sqlite') as any).DatabaseSync
      : createRequire(import.meta.url)('better-sqlite3');
  const database = new Database(url.slice('sqlite:'.length));
  database.exec('PRAGMA busy_timeout = 5000');
  return database;
}

/** A new file in WAL mode, in the shape of the servers that tests start. */
export async function newSqliteFile() {
  const home = await mkdtemp(join(tmpdir(), 'idempotency-sqlite-'));
  const url = `sqlite:${join(home, 'app.db')}`;
  const database = openSqlite(url);
  database.exec('PRAGMA journal_mode = WAL');
  database.close();
  return { url, stop: () => rm(home, { recursive: true, force: true }) };
}

/** Takes the file's write lock, and returns a function that gives it back. */
export function lockSqlite(url: string): () => void {
  const database = openSqlite(url);
  database.exec('PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE');
  return () => void database.close();
}
