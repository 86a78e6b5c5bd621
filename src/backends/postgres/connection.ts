import type { EventEmitter } from 'node:events';
import type { CustomTypesConfig, Pool, PoolClient } from 'pg';
import { within } from '../../core/clock.js';

/** Resolves to the first column of the last statement's first row, as text. */
export type Query = (text: string, values?: unknown[]) => Promise<string | undefined>;
type Row = Record<string, string | null>;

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

export function connect(pool: Pool, timeoutMs: number): Promise<PoolClient> {
  const connecting = pool.connect();
  return within(timeoutMs, 'PostgreSQL', connecting).catch((error: unknown) => {
    connecting.then((late) => late.release(), ignore);
    throw error;
  });
}

export async function rowsOf(client: PoolClient, text: string, values?: unknown[]): Promise<Row[]> {
  // Text of several statements gives an array of results.
  return [await client.query<Row>({ text, types: AS_TEXT }, values)].flat().at(-1)!.rows;
}

/** Closes the connection if `use` fails or hangs, so that a dead one never keeps its place in the pool. */
export async function withConnection(
  pool: Pool,
  timeoutMs: number,
  use: (query: Query) => Promise<void>,
): Promise<void> {
  const client = await connect(pool, timeoutMs);
  const query: Query = async (text, values) =>
    Object.values((await rowsOf(client, text, values))[0] ?? {})[0] ?? undefined;
  await within(timeoutMs, 'PostgreSQL', use(query)).catch((error: unknown) => {
    client.release(true);
    throw error;
  });
  client.release();
}
