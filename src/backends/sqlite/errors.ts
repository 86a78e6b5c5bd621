import { messageOf } from '../../core/events.js';

// The two drivers give different codes, but both pass SQLite's own words on.
const BUSY = /database (\w+ )?is locked|statements in progress|busy executing a query/;
const FULL = /disk is full/;

const REMEDIES: readonly [RegExp, string][] = [
  [
    BUSY,
    'Another connection holds the file, or a query of the app is unfinished. Shorten it, or give SqliteBackend a file of its own.',
  ],
  [FULL, 'Make room on the disk, and check max_page_count.'],
  [
    /readonly database/,
    'Open the database for writing, as a user who may write to the file and to its folder.',
  ],
  [
    /no such table/,
    "One of the backend's tables has been dropped. Restart the app, or run the SQL of migrationSql().",
  ],
  [/not a database/, 'Check the path, and whether the file is encrypted.'],
  [/is not open/, 'Open the database before the app starts, and close it after app.close().'],
];

export class AppInTransaction extends Error {
  constructor() {
    super(
      'The app has a transaction open on the SQLite connection, and a record must not become part of it. Begin the transaction inside the idempotent work and end it before the next step, or give SqliteBackend a file of its own.',
    );
  }
}

/** Whether the same statement may succeed a moment later. */
export const isBusy = (error: unknown): boolean =>
  error instanceof AppInTransaction || BUSY.test(messageOf(error));

export const isFull = (error: unknown): boolean => FULL.test(messageOf(error));

/** Adds the remedy to an error that has one. */
export function explained(cause: unknown): unknown {
  const message = messageOf(cause);
  const [, remedy] = REMEDIES.find(([sign]) => sign.test(message)) ?? [];
  return remedy ? new Error(`SQLite: ${message}. ${remedy}`, { cause }) : cause;
}
