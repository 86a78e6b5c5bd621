import type { EventEmitter } from 'node:events';
import type { CustomTypesConfig, Pool, PoolClient } from 'pg';
import { within } from '../../core/clock.js';

/** Resolves to the first column of the last statement's first row, as text. */
export type Query = (text: string, values?: unknown[]) => Promise<string | undefined>;

/** Bypasses the parsers that the app has set. */
const AS_TEXT = { getTypeParser: () => String } as CustomTypesConfig;

export function isPool(value: unknown): boolean {
  return typeof (value as Pool | undefined)?.totalCount === 'number';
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

export async function connect(pool: Pool, timeoutMs: number): Promise<PoolClient> {
  const connecting = pool.connect();
  try {
    return await within(timeoutMs, 'PostgreSQL', connecting);
  } catch (error) {
    connecting.then((late) => late.release(), ignore);
    throw error;
  }
}

export async function firstValue(
  client: PoolClient,
  text: string,
  values?: unknown[],
): Promise<string | undefined> {
  const results = await client.query({ text, rowMode: 'array', types: AS_TEXT }, values);
  // Text of several statements gives an array.
  return ([results].flat().at(-1)!.rows[0]?.[0] as string | null) ?? undefined;
}

/** Closes the connection if `use` fails or hangs, so that a dead one never keeps its place in the pool. */
export async function withConnection<T>(
  pool: Pool,
  timeoutMs: number,
  use: (query: Query) => Promise<T>,
): Promise<T> {
  const client = await connect(pool, timeoutMs);
  let failed = true;
  try {
    const query: Query = (text, values) => firstValue(client, text, values);
    const value = await within(timeoutMs, 'PostgreSQL', use(query));
    failed = false;
    return value;
  } finally {
    client.release(failed);
  }
}
