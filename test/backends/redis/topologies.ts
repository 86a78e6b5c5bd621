import { createClientPool } from 'redis';
import { describeWith } from '../../support/describe-with.js';
import { DRIVERS } from '../../support/redis-clients.js';
import {
  INSTALL_REDIS,
  INSTALL_VALKEY,
  REDIS_SERVER,
  startCluster,
  startClusterNode,
  startRedis,
  startSentinel,
  untilMatch,
  untilReplicated,
  VALKEY_SERVER,
  type RedisServer,
} from '../../support/redis-server.js';
import { stops } from './open.js';

/** Servers that end with the test. `master` holds the last bucket, and has the one replica. */
export interface Topology {
  master: RedisServer;
  replica: RedisServer;
  /** A client of each driver. */
  connect: (options?: object) => Promise<any[]>;
  /** Has `replica` take over from `master`, which is dead. Gives the way to reach it then. */
  promote: () => Promise<RedisServer>;
}

const drivers = Object.values(DRIVERS);

export function onEachServer(title: string, suite: (program: string) => void) {
  describeWith(REDIS_SERVER, INSTALL_REDIS)(`${title} on Redis`, () => suite(REDIS_SERVER!));
  describeWith(VALKEY_SERVER, INSTALL_VALKEY)(`${title} on Valkey`, () => suite(VALKEY_SERVER!));
}

export function stopLater<Servers extends { stop(): Promise<unknown> }>(servers: Servers) {
  stops.push(() => servers.stop());
  return servers;
}

export async function addReplica(master: RedisServer, program?: string, count = 1) {
  const config = [`replicaof 127.0.0.1 ${master.port}`];
  const replica = stopLater(await startRedis({ program, config }));
  await untilReplicated(master, count);
  return replica;
}

async function standalone(program: string): Promise<Topology> {
  const master = stopLater(await startRedis({ program }));
  const replica = await addReplica(master, program);
  return {
    master,
    replica,
    async connect(options) {
      const pool = createClientPool({ url: master.url }).on('error', () => undefined);
      stops.push(async () => pool.destroy());
      await pool.connect();
      return [pool, ...(await Promise.all(drivers.map((it) => it.single(master.url, options))))];
    },
    /** The replica moves to the master's port, as it would take over a host name. */
    async promote() {
      await replica.command('REPLICAOF', 'NO', 'ONE');
      await replica.command('CONFIG', 'SET', 'port', master.port);
      return master;
    },
  };
}

async function underSentinel(program: string): Promise<Topology> {
  const { master, replica, sentinel, name } = stopLater(await startSentinel({ program }));
  await untilReplicated(master);
  const address = () => sentinel.command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', name);
  return {
    master,
    replica,
    connect: (options) =>
      Promise.all(drivers.map((it) => it.sentinel(sentinel.port, name, options))),
    promote: () => untilMatch(address, new RegExp(`,${replica.port}$`)).then(() => replica),
  };
}

export async function inCluster(program?: string): Promise<Topology> {
  const setup = { program, config: ['cluster-require-full-coverage no'] };
  const { nodes } = stopLater(await startCluster(2, setup));
  const [other, master] = nodes as [RedisServer, RedisServer];
  const { node: replica, busPort } = await startClusterNode(setup);
  stopLater(replica);
  for (const node of nodes)
    await node.command('CLUSTER', 'MEET', '127.0.0.1', replica.port, busPort);
  const masterId = await master.command('CLUSTER', 'MYID');
  await untilMatch(() => replica.command('CLUSTER', 'REPLICATE', masterId), /OK/);
  await untilReplicated(master);
  await untilMatch(() => other.command('CLUSTER', 'REPLICAS', masterId), /slave/);
  return {
    master,
    replica,
    connect: (options) => Promise.all(drivers.map((it) => it.cluster(other.port, options))),
    async promote() {
      await replica.command('CLUSTER', 'FAILOVER', 'TAKEOVER');
      await untilMatch(
        () => other.command('CLUSTER', 'NODES'),
        RegExp(`:${replica.port}@.*-16383`),
      );
      return replica;
    },
  };
}

export const TOPOLOGIES = Object.entries({
  'a single master': standalone,
  Sentinel: underSentinel,
  'a Cluster': inCluster,
});
