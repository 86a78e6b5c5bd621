import type { Driver, Store } from '../test/faults/stores.js';
import { startMysql } from '../test/support/mysql-server.js';
import { startPostgres } from '../test/support/postgres-server.js';
import { newSqliteFile } from '../test/support/sqlite-file.js';
import { startProxy, type TcpProxy } from '../test/support/tcp-proxy.js';
import { ReplicatedMongo } from './replicated-mongo.js';
import { ReplicatedRedis, startDurableRedis } from './replicated-redis.js';

/** A store that can crash, and come back with its data. */
export interface Crashable {
  kill(): Promise<void>;
  start(): Promise<void>;
}

export interface Replicated {
  untilInSync(): Promise<void>;
  holdReplication(): Promise<void> | void;
  /** `onMoved` hears of a new port, where the apps' driver does not find that by itself. */
  failOver(onMoved: (port: number) => void): Promise<void>;
}

export interface Server {
  readonly url: string;
  readonly port?: number;
  readonly ports?: number[];
  stop(): Promise<void>;
}

interface ServerKind {
  /** The apps take turns with these. */
  readonly drivers: readonly Driver[];
  readonly start: (failsOver: boolean) => Promise<Server>;
}

export const SERVERS = {
  redis: {
    drivers: ['node-redis', 'ioredis'],
    start: (failsOver) => (failsOver ? ReplicatedRedis.start() : startDurableRedis()),
  },
  postgres: { drivers: ['pg'], start: () => startPostgres({ config: ['fsync=on'] }) },
  mysql: { drivers: ['mysql'], start: () => startMysql('mysql') },
  mariadb: { drivers: ['mariadb'], start: () => startMysql('mariadb') },
  mongodb: { drivers: ['mongodb'], start: () => ReplicatedMongo.start() },
  sqlite: { drivers: ['sqlite'], start: newSqliteFile },
} satisfies Record<string, ServerKind>;

export type ServerName = keyof typeof SERVERS;

/** The proxies of one app, and the way to the server through them. A file needs none. */
export async function linkTo(
  { url, port, ports }: Server,
  appNumber: number,
): Promise<{ proxies: TcpProxy[] } & Pick<Store, 'url' | 'address'>> {
  if (ports) {
    // The driver learns the members' ports from the members, so the proxies differ in their address.
    const address = `127.0.0.${appNumber + 2}`;
    const proxies = await Promise.all(
      ports.map((it) => startProxy(it, { host: address, port: it })),
    );
    return { proxies, url, address };
  }
  if (!port) return { proxies: [], url };
  const proxy = await startProxy(port);
  return { proxies: [proxy], url: proxy.inPlaceOf(url) };
}
