import * as ioredis6 from 'ioredis';
import * as ioredis5 from 'ioredis-5';
import * as nodeRedis6 from 'redis';
import * as nodeRedis5 from 'redis-5';

/** Opens each kind of client that a driver has. `options` are the driver's own. */
export interface Driver {
  single(url: string, options?: object): Promise<any>;
  cluster(port: number, options?: object): Promise<any>;
  sentinel(port: number, name: string, options?: object): Promise<any>;
}

const host = '127.0.0.1';
const open: any[] = [];

function keep(client: any) {
  open.push(client);
  return client.on('error', () => undefined);
}

function ioredis({ Redis, Cluster }: any): Driver {
  return {
    single: async (url, options) => keep(new Redis(url, options)),
    cluster: async (port, options) => keep(new Cluster([{ host, port }], options)),
    sentinel: async (port, name, options) =>
      keep(new Redis({ sentinels: [{ host, port }], name, ...options })),
  };
}

function nodeRedis({ createClient, createCluster, createSentinel }: any): Driver {
  return {
    single: (url, options) => keep(createClient({ url, ...options })).connect(),
    cluster: (port, options) =>
      keep(createCluster({ rootNodes: [{ socket: { host, port } }], ...options })).connect(),
    sentinel: (port, name, options) =>
      keep(createSentinel({ sentinelRootNodes: [{ host, port }], name, ...options })).connect(),
  };
}

export const DRIVERS = {
  'ioredis 6': ioredis(ioredis6),
  'ioredis 5': ioredis(ioredis5),
  'node-redis 6': nodeRedis(nodeRedis6),
  'node-redis 5': nodeRedis(nodeRedis5),
};

export async function closeClients() {
  await Promise.all(
    open.splice(0).map((client) => (client.destroy ? client.destroy() : client.disconnect())),
  );
}
