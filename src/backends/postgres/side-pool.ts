import type { Pool, PoolConfig } from 'pg';
import { surviveBrokenConnections } from './connection.js';
import { OwnPgPool } from './own-pg-pool.js';

type PoolClass = new (config: PoolConfig) => Pool;

const IDLE_MS = 1000;
const OPENING_MS = 5000;

const SPARES = new WeakMap<Pool, Pool>();

/** The driver's own class. An app's subclass may take other arguments. */
function baseClassOf(pool: Pool): PoolClass {
  let prototype: object = pool;
  while (!Object.hasOwn(prototype, 'totalCount')) prototype = Object.getPrototypeOf(prototype);
  return prototype.constructor as PoolClass;
}

/** A pool of one connection that is made like those of `pool`. It closes itself, and needs no `end()`. */
export function sidePool(pool: Pool): Pool {
  if (pool instanceof OwnPgPool) return new OwnPgPool({ ...pool.opener, size: 1 }).asPool();
  const { options, Client } = pool as Pool & Pick<PoolConfig, 'Client'>;
  const side = new (baseClassOf(pool))({
    ...options,
    // The pool hides it from a spread.
    password: options.password,
    Client,
    max: 1,
    min: 0,
    idleTimeoutMillis: IDLE_MS,
    connectionTimeoutMillis: options.connectionTimeoutMillis || OPENING_MS,
    allowExitOnIdle: true,
  });
  surviveBrokenConnections(side);
  // Apps prepare their sessions there, for example with SET ROLE.
  return side.on('connect', (client) => pool.emit('connect', client));
}

export function hasOpenSpare(pool: Pool): boolean {
  return Boolean(SPARES.get(pool)?.totalCount);
}

/**
 * The one connection for leases and saves while the app's queries take all of `pool`. Keeping back
 * one of the pool's own would deadlock an app that needs them all, and block its `pool.end()`.
 */
export function spareOf(pool: Pool): Pool {
  // Made anew each time, because the app may have changed the password since.
  if (!hasOpenSpare(pool)) SPARES.set(pool, sidePool(pool));
  return SPARES.get(pool)!;
}
