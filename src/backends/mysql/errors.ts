import { messageOf } from '../../core/events.js';

/** The driver's name for the error, such as `ER_DUP_ENTRY`, or an empty string. */
export const codeOf = (error: unknown): string => (error as { code?: string }).code ?? '';

const READ_ONLY =
  'The server is read-only. Point the pool at the primary, and check transaction_read_only.';
const FULL = 'Give the server more disk space, or shorten ttlMs.';
const NO_RIGHT = "The pool's user needs SELECT, INSERT, UPDATE and DELETE on the backend's tables.";

/** Errors that any write would get now. Reading may still work. */
const REFUSALS: Record<string, string> = {
  ER_OPTION_PREVENTS_STATEMENT: READ_ONLY,
  ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION: READ_ONLY,
  ER_READ_ONLY_MODE: READ_ONLY,
  ER_RECORD_FILE_FULL: FULL,
  ER_DISK_FULL: FULL,
  ER_TABLEACCESS_DENIED_ERROR: NO_RIGHT,
  ER_COLUMNACCESS_DENIED_ERROR: NO_RIGHT,
  ER_NO_SUCH_TABLE:
    "One of the backend's tables has been dropped. Restart the app, or run the SQL of migrationSql().",
  ER_NO_DB_ERROR: "Name a database in the pool's options or URL.",
};

/** NOWAIT on MySQL and on MariaDB, a deadlock, and MariaDB's snapshot isolation. */
const LOCK_ERRORS = /^ER_(LOCK_NOWAIT|LOCK_WAIT_TIMEOUT|LOCK_DEADLOCK|CHECKREAD)$/;
/** The server has no room for a prepared statement or has lost it, or a proxy takes none. */
const NOT_PREPARED =
  /^ER_(MAX_PREPARED_STMT_COUNT_REACHED|NEED_REPREPARE|UNKNOWN_STMT_HANDLER|UNSUPPORTED_PS|UNKNOWN_COM_ERROR)$/;
/** Bad data, a broken constraint, or a trigger's own error. */
const ITEM_STATES = /^(22|23|45)/;
/** A failed CHECK constraint, for which MySQL gives only the general SQLSTATE. */
const FAILED_CHECK = 3819;

export const isRefusal = (error: unknown): boolean => codeOf(error) in REFUSALS;
export const isLockError = (error: unknown): boolean => LOCK_ERRORS.test(codeOf(error));
export const isDuplicate = (error: unknown): boolean => codeOf(error) === 'ER_DUP_ENTRY';

/** What a server sends before it closes a connection: at `wait_timeout`, after KILL, or at shutdown. */
const CLOSING_ERRORS = new Set([4031, 1927, 1053]);

/** Whether the connection is gone. */
export function isBroken(error: unknown): boolean {
  const { fatal, errno = 0 } = error as { fatal?: boolean; errno?: number };
  return fatal === true || CLOSING_ERRORS.has(errno);
}

/** Whether the server has certainly undone the whole statement. */
export function wasUndone(error: unknown): boolean {
  const { sqlState = '', errno } = error as { sqlState?: string; errno?: number };
  const isItemError = ITEM_STATES.test(sqlState) || errno === FAILED_CHECK;
  return isRefusal(error) || isLockError(error) || isItemError || NOT_PREPARED.test(codeOf(error));
}

/** The driver's error with its remedy, and without its statement, which may hold a result. */
export function explained(error: unknown): Error {
  const { code = '', errno, sqlState, fatal } = error as Record<string, string | undefined>;
  const message = REFUSALS[code] ? `${messageOf(error)}. ${REFUSALS[code]}` : messageOf(error);
  return Object.assign(new Error(message), { code, errno, sqlState, fatal });
}
