import type { EventEmitter } from 'node:events';
import type { CustomTypesConfig, Pool, PoolClient, QueryConfig } from 'pg';
import { MAX_TIMER_MS, within } from '../../core/clock.js';
import { ConnectionRequests } from '../shared/connection-requests.js';

/** Resolves to the first column of the last statement's first row, as text. */
export type Query = (text: string, values?: unknown[]) => Promise<string | undefined>;
type Row = Record<string, string | null>;

/** Bypasses the parsers that the app has set. */
const AS_TEXT = { getTypeParser: () => String } as CustomTypesConfig;
const NATIVE_REFUSED =
  "PostgresBackend cannot work on pg-native, which sends bytes as text and so would damage results. Give it a pool of the JavaScript driver: use pg.Pool in place of pg.native.Pool, and unset NODE_PG_FORCE_NATIVE. TypeORM picks pg-native whenever that is installed: set nativeDriver: false in the DataSource's options.";

const REQUESTS = new WeakMap<Pool, ConnectionRequests<PoolClient>>();

export function isPool(value: unknown): boolean {
  return typeof (value as Pool | undefined)?.totalCount === 'number';
}

/** Whether a request for a connection would have to wait until somebody gives one back. */
export function isExhausted(pool: Pool): boolean {
  return pool.totalCount >= pool.options.max && pool.idleCount === 0;
}

function ignore(): void {}

function absorbErrors(emitter: EventEmitter): void {
  if (!emitter.listeners('error').includes(ignore)) emitter.on('error', ignore);
}

/**
 * A connection that breaks between two queries emits an `error`, which ends the process if nobody
 * listens. Nothing is lost by ignoring it: the next query on that connection fails.
 */
export function surviveBrokenConnections(pool: Pool): void {
  absorbErrors(pool);
  if (!pool.listeners('acquire').includes(absorbErrors)) pool.on('acquire', absorbErrors);
}

export function connect(pool: Pool, timeoutMs: number): Promise<PoolClient> {
  if (!REQUESTS.has(pool)) {
    REQUESTS.set(
      pool,
      new ConnectionRequests('PostgreSQL', pool.options.max, () => pool.connect()),
    );
  }
  return REQUESTS.get(pool)!.connect(timeoutMs);
}

/** A statement of the backend's own. The caller times it, because the pool's `query_timeout` would abandon it. */
export function ownStatement(client: PoolClient, text: string): QueryConfig {
  const { connectionParameters } = client as { connectionParameters?: { query_timeout?: number } };
  const statement = { text, types: AS_TEXT };
  if (!connectionParameters?.query_timeout) return statement;
  // `pg` takes 0 for "as the pool says", so this is the nearest to no limit.
  return { ...statement, query_timeout: MAX_TIMER_MS } as QueryConfig;
}

export async function rowsOf(client: PoolClient, text: string, values?: unknown[]): Promise<Row[]> {
  // Text of several statements gives an array of results.
  return [await client.query<Row>(ownStatement(client, text), values)].flat().at(-1)!.rows;
}

export function queryOn(client: PoolClient): Query {
  return async (text, values) =>
    Object.values((await rowsOf(client, text, values))[0] ?? {})[0] ?? undefined;
}

/** Closes the connection if `use` fails or hangs, so that a dead one never keeps its place in the pool. */
export async function withConnection<T>(
  pool: Pool,
  timeoutMs: number,
  use: (query: Query) => Promise<T>,
): Promise<T> {
  const client = await connect(pool, timeoutMs);
  try {
    if ('native' in client) throw new Error(NATIVE_REFUSED);
    const result = await within(timeoutMs, 'PostgreSQL', use(queryOn(client)));
    client.release();
    return result;
  } catch (error) {
    client.release(true);
    throw error;
  }
}
