import { inBackground, clock, type Timer } from '../../core/clock.js';
import { OwnMysqlPool } from './own-mysql-pool.js';
import { connect, poolOf, type Connection, type Pool, type PoolConfig } from './pool.js';
import { withSession, type Session } from './session.js';

const IDLE_MS = 1000;

const SPARES = new WeakMap<Pool, Pool>();

const copyOf = <T extends object>(config: T): T =>
  Object.create(Object.getPrototypeOf(config), Object.getOwnPropertyDescriptors(config)) as T;

/** A pool of one connection that is made like those of `pool`. It closes itself, and needs no `end()`. */
function sidePool(pool: Pool): Pool {
  if (pool instanceof OwnMysqlPool) return poolOf(new OwnMysqlPool({ ...pool.opener, size: 1 }))!;
  const config = Object.assign(copyOf(pool.config), {
    connectionConfig: copyOf(pool.config.connectionConfig),
    connectionLimit: 1,
    maxIdle: 1,
    queueLimit: 0,
    waitForConnections: true,
  });
  const side = new (pool.constructor as new (options: { config: PoolConfig }) => Pool)({ config });
  let closing: Timer | undefined;
  // Apps prepare their sessions there, for example with SET ROLE.
  side.on('connection', (connection) => pool.emit('connection', connection));
  side.on('acquire', () => clock.cancel(closing));
  side.on('release', (connection) => {
    (connection as Connection).stream.unref();
    closing = inBackground(IDLE_MS, () => connection.destroy());
  });
  return side;
}

export const hasOpenSpare = (pool: Pool): boolean =>
  Boolean(SPARES.get(pool)?._allConnections.length);

/**
 * The one connection for leases and saves while the app's queries take all of `pool`. Keeping back
 * one of the pool's own would deadlock an app that needs them all.
 */
export function connectSpare(pool: Pool, timeoutMs: number): Promise<Connection> {
  // Made anew each time, because the app may have changed the password since.
  if (!hasOpenSpare(pool)) SPARES.set(pool, sidePool(pool));
  return connect(pool._closed ? pool : SPARES.get(pool)!, timeoutMs);
}

/** Opens a connection for this moment, because all others may be stuck. */
export function withSideSession<T>(
  pool: Pool,
  timeoutMs: number,
  use: (session: Session) => Promise<T>,
): Promise<T> {
  const side = sidePool(pool);
  return withSession(side, timeoutMs, use).finally(() => side.end(() => undefined));
}
