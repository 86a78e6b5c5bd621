import type { Socket } from 'node:net';
import type { Pool as CallbackPool, PoolConnection } from 'mysql2';
import type { Pool as PromisePool } from 'mysql2/promise';
import { sleep } from '../../core/clock.js';
import { hasMethods } from '../../core/option-checks.js';
import { ConnectionRequests } from '../shared/connection-requests.js';
import { OwnPool } from '../sql/own-pool.js';

export type AnyPool = CallbackPool | PromisePool;

export interface PoolConfig {
  readonly connectionLimit: number;
  readonly queueLimit: number;
  readonly waitForConnections: boolean;
  readonly connectionConfig: { readonly database?: string };
}

/** The callback pool as it is at run time. The driver has no public way to tell how full it is. */
export type Pool = Pick<CallbackPool, 'getConnection' | 'on' | 'emit' | 'end'> & {
  readonly config: PoolConfig;
  readonly _allConnections: { readonly length: number };
  readonly _freeConnections: { readonly length: number };
  readonly _closed: boolean;
};

export type Connection = PoolConnection & { readonly stream: Socket };

export const SERVER = 'MySQL';

/** What a pool without a limit counts as. The servers accept 151 connections by default. */
const UNLIMITED_SIZE = 100;
const POLL_MS = 10;

const REQUESTS = new WeakMap<Pool, ConnectionRequests<Connection>>();

/** The callback pool that `given` is or wraps. */
export function poolOf(given: unknown): Pool | undefined {
  const { pool = given } = Object(given) as { pool?: unknown };
  if (pool instanceof OwnPool) return pool as unknown as Pool;
  const { config } = Object(pool) as Partial<Pool>;
  const isPool = hasMethods(pool, 'getConnection', 'promise') && config?.connectionConfig;
  return isPool ? (pool as Pool) : undefined;
}

export const sizeOfPool = (pool: Pool): number => pool.config.connectionLimit || UNLIMITED_SIZE;

export function isExhausted(pool: Pool): boolean {
  const { connectionLimit } = pool.config;
  const isFull = connectionLimit > 0 && pool._allConnections.length >= connectionLimit;
  return isFull && pool._freeConnections.length === 0;
}

function ignore(): void {}

/** The pool listens only for a connection's first error, and a second would end the process. */
function absorbErrors(connection: Connection): Connection {
  if (!connection.listeners('error').includes(ignore)) connection.on('error', ignore);
  return connection;
}

async function request(pool: Pool): Promise<Connection> {
  // Such a pool would refuse at once, and a lease would run out while the app is merely busy.
  const mayRefuse = !pool.config.waitForConnections || pool.config.queueLimit > 0;
  const mustWait = (): boolean => mayRefuse && isExhausted(pool) && !pool._closed;
  while (mustWait()) await sleep(POLL_MS);
  return new Promise((resolve, reject) => {
    pool.getConnection((error, connection) =>
      error ? reject(error) : resolve(absorbErrors(connection as Connection)),
    );
  });
}

export function connect(pool: Pool, timeoutMs: number): Promise<Connection> {
  if (!REQUESTS.has(pool)) {
    REQUESTS.set(pool, new ConnectionRequests(SERVER, sizeOfPool(pool), () => request(pool)));
  }
  return REQUESTS.get(pool)!.connect(timeoutMs);
}

/**
 * Closes the socket, upon which the driver fails every query.
 * Its own `destroy()` waits for the peer, and leaves the queries unanswered.
 */
export function cut(connection: Connection): void {
  absorbErrors(connection).stream.destroy();
  // At once, or a `pool.end()` in this turn would fail on it. A library's own connection has no pool.
  (connection as { _removeFromPool?: () => void })._removeFromPool?.();
}
