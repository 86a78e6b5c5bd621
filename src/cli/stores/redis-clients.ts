import type { EventEmitter } from 'node:events';
import { isIP } from 'node:net';
import type * as Ioredis from 'ioredis';
import type * as NodeRedis from 'redis';
import type { RedisClient } from '../../backends/redis/connection.js';
import { badUsage } from '../failure.js';
import { loadDriver } from './driver.js';
import type { StoreUrl } from './url.js';

export type Send = (command: string, ...args: string[]) => Promise<unknown>;

/**
 * A client of either driver, not yet connected. It reconnects, for the console's sake, but queues
 * nothing meanwhile: a change that was reported as failed must not be sent later.
 */
export interface Client {
  readonly native: RedisClient & EventEmitter;
  connect(): Promise<unknown>;
  masters(): Promise<Send[]>;
  close(): void;
}

interface Address {
  readonly host: string;
  readonly port: number;
  readonly db: number;
  readonly login: { username?: string; password?: string };
  readonly tls: { servername?: string } | undefined;
}

function addressOf({ parts, scheme, username, password }: StoreUrl): Address {
  const host = parts.hostname.replace(/^\[(.*)\]$/, '$1') || 'localhost';
  const db = parts.pathname.slice(1) || (parts.searchParams.get('db') ?? '0');
  if (!/^\d+$/.test(db)) badUsage("A Redis URL's path is the database's number, as in /0.");
  // Hosted servers pick their certificate by the name, which Node does not send unasked.
  const tls = isIP(host) ? {} : { servername: host };
  return {
    host,
    port: Number(parts.port || 6379),
    db: Number(db),
    login: { ...(username && { username }), ...(password && { password }) },
    tls: scheme === 'rediss' ? tls : undefined,
  };
}

function overIoredis(driver: typeof Ioredis, address: Address, isCluster: boolean): Client {
  const { host, port, db, login, tls } = address;
  const redisOptions = { ...login, tls, family: 0, disconnectTimeout: 0 };
  const options = { lazyConnect: true, enableOfflineQueue: false };
  // Early releases of ioredis 5 have no export named Redis.
  const { default: Redis, Cluster } = driver as unknown as {
    default: typeof Ioredis.Redis;
    Cluster: typeof Ioredis.Cluster;
  };
  const native = isCluster
    ? new Cluster([{ host, port }], {
        ...options,
        redisOptions,
        // A certificate is for the name, and not for the address that ioredis would put in its place.
        dnsLookup: (name, found) => found(null, name),
      })
    : new Redis({ ...options, ...redisOptions, host, port, db });
  return {
    native,
    connect: () => native.connect(),
    async masters() {
      const nodes = native instanceof Cluster ? native.nodes('master') : [native];
      return nodes.map(
        (node): Send =>
          (...command) =>
            node.call(...command),
      );
    },
    close: () => native.disconnect(),
  };
}

function overNodeRedis(driver: typeof NodeRedis, address: Address, isCluster: boolean): Client {
  const { host, port, db, login, tls } = address;
  const socket = tls ? { ...tls, tls: true as const } : {};
  const options = { ...login, disableOfflineQueue: true };
  const first = { ...options, socket: { ...socket, host, port } };
  const native = isCluster
    ? driver.createCluster({ rootNodes: [first], defaults: { ...options, socket } })
    : driver.createClient({ ...first, database: db });
  return {
    native,
    connect: () => native.connect(),
    async masters() {
      const nodes =
        'nodeClient' in native
          ? await Promise.all(native.masters.map(async (node) => native.nodeClient(node)))
          : [native];
      return nodes.map(
        (node): Send =>
          (...command) =>
            node.sendCommand(command),
      );
    },
    close() {
      if (native.isOpen) native.destroy();
    },
  };
}

export function newClient(url: StoreUrl, isCluster: boolean): Client {
  const address = addressOf(url);
  const { name, driver } = loadDriver('ioredis', 'redis');
  return name === 'ioredis'
    ? overIoredis(driver as typeof Ioredis, address, isCluster)
    : overNodeRedis(driver as typeof NodeRedis, address, isCluster);
}
