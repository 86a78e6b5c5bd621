import type { BackendContext } from '../../core/backend.js';
import { within } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import type { TransactionAdapter } from './transaction-adapter.js';

export const ENDED =
  'The work ended its transaction itself. Nest with a savepoint, not with COMMIT or ROLLBACK.';
export const NO_RESULT = 'A transaction commits only together with a result.';

/**
 * Runs one of the backend's own statements in a transaction, and resolves to its only row. Each
 * library converts numbers in its own way, so the columns are text.
 */
export type RowQuery = (
  sql: string,
  parameters?: unknown[],
) => Promise<Record<string, string | null>>;

/** Throws unless a pool of `size` connections has room for a transaction. */
export function checkPoolSize(setting: string, size: number): void {
  if (size >= 2) return;
  throw new Error(
    `The pool's ${setting} is ${size}. Give it at least 2 connections: one stays free for claims and renewals.`,
  );
}

/** Runs one of the backend's own statements. What it resolves to without rows differs by library. */
export async function runIn(
  adapter: TransactionAdapter,
  tx: unknown,
  sql: string,
  parameters: unknown[] = [],
): Promise<unknown> {
  try {
    return await adapter.query(tx, sql, parameters);
  } catch (error) {
    // Libraries put the parameters, here the caller's result, on an error that gets logged.
    const { cause = error } = Object(error) as { cause?: unknown };
    const { code } = Object(cause) as { code?: unknown };
    throw Object.assign(new Error(messageOf(cause)), { code });
  }
}

export function queryIn(adapter: TransactionAdapter, tx: unknown): RowQuery {
  return async (sql, parameters) => {
    const rows = await runIn(adapter, tx, sql, parameters);
    if (Array.isArray(rows)) return rows[0] as Awaited<ReturnType<RowQuery>>;
    throw new TypeError("The transaction adapter's query() must resolve to an array of rows.");
  };
}

interface Beginning {
  /** Names the database in a timeout. */
  readonly server: string;
  readonly withinMs: number;
}

/** Runs a transaction whose `body` must call `begun` in time. A later call throws. */
export async function transact(
  adapter: TransactionAdapter,
  { server, withinMs }: Beginning,
  body: (tx: unknown, begun: () => void) => Promise<void>,
): Promise<void> {
  let working: Promise<void> | undefined;
  let isTooLate = false;
  let ended!: Promise<unknown>;
  const beginning = new Promise<unknown>((resolve, reject) => {
    ended = adapter.transaction(async (tx) => {
      if (working) throw new Error('The transaction adapter must not repeat a transaction.');
      working = body(tx, () => {
        if (isTooLate) throw new Error('The transaction began too late.');
        resolve(undefined);
      });
      await working;
    });
    ended.then(resolve, reject);
  });
  await within(withinMs, server, beginning).finally(() => (isTooLate = true));
  // Knex does not wait for a body that has called commit() or rollback() itself.
  await ended.finally(() => working?.catch(() => undefined));
  await working;
}

/**
 * Runs the library's hooks for a commit. The reply waits for them, as the library's own caller
 * would, but neither a slow hook nor a failing one may turn a commit into an error.
 */
export async function announceCommit(
  adapter: TransactionAdapter | undefined,
  tx: unknown,
  { storeTimeoutMs, warn }: Pick<BackendContext, 'storeTimeoutMs' | 'warn'>,
): Promise<void> {
  const hooks = adapter?.committed?.(tx).catch((error: unknown) => {
    warn(`A hook failed after its transaction had committed: ${JSON.stringify(messageOf(error))}`);
  });
  if (hooks) await within(storeTimeoutMs / 2, 'A hook', hooks).catch(() => undefined);
}
