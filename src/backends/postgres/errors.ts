import { messageOf } from '../../core/events.js';

/** The server's SQLSTATE, or an empty string. */
export const codeOf = (error: unknown): string => (error as { code?: string }).code ?? '';

const READ_ONLY =
  'The server is read-only. Point the pool at the primary, and check default_transaction_read_only.';
const NO_RIGHT =
  "The pool's role needs USAGE on the schema, EXECUTE on its routines, and SELECT, INSERT, UPDATE and DELETE on the backend's tables.";
const DROPPED =
  "One of the backend's objects has been dropped. Restart the app, or run the SQL of migrationSql().";
const LEFT_OPEN =
  'A connection came from the pool inside a transaction. Commit or roll back before release().';

const REMEDIES: Record<string, string> = {
  '25006': READ_ONLY,
  '25P02': LEFT_OPEN,
  '2D000': LEFT_OPEN,
  '42501': NO_RIGHT,
  '3F000': DROPPED,
  '42704': DROPPED,
  '42883': DROPPED,
  '42P01': DROPPED,
};

/** Adds the remedy to an error that has one. */
export function explained(cause: unknown): unknown {
  const code = codeOf(cause);
  if (!REMEDIES[code]) return cause;
  return Object.assign(new Error(`${messageOf(cause)}. ${REMEDIES[code]}`, { cause }), { code });
}
