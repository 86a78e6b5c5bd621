import type { Cluster, Redis } from 'ioredis';
import type {
  RedisClientPoolType,
  RedisClientType,
  RedisClusterType,
  RedisSentinelType,
} from 'redis';
import { hasMethods } from '../../core/option-checks.js';
import { besideIoredis, besideNodeRedis, type OwnConnection } from './own-connection.js';

type Method = (...args: never[]) => unknown;

/** ioredis 5 or 6 (`Redis`, `Cluster`), or node-redis 5 or 6 (client, pool, cluster, sentinel). */
export type RedisClient = { callBuffer: Method } | { withTypeMapping: Method; evalSha: Method };

/** What the backend needs of either driver. Keys get the client's own prefix; strings are Buffers. */
export interface Connection {
  readonly isCluster: boolean;
  /** Whether the client would refuse a command without sending it. */
  isClosed(): boolean;
  run(how: 'evalSha' | 'eval', script: string, keys: string[], input: Buffer): Promise<unknown>;
  get(key: string): Promise<Buffer | null>;
  set(key: string, value: Buffer, ttlMs: number): Promise<unknown>;
  masters(): Promise<Master[]>;
}

export interface Master {
  /** Only in a Cluster. */
  readonly address: string | undefined;
  info(): Promise<string>;
  /** Not yet connected. */
  ownConnection(): Promise<OwnConnection>;
}

type NodeRedis = RedisClientType | RedisClientPoolType | RedisClusterType | RedisSentinelType;

/** ioredis has this variant of every command, but declares it only for some. */
type Ioredis = Redis &
  Record<'evalBuffer' | 'evalshaBuffer', (...args: unknown[]) => Promise<unknown>>;

/** The first byte of a string in the Redis protocol, by which node-redis maps types. */
const BLOB_STRING = 36;

/** ioredis puts a failed command's arguments, here callers' results, on an error that apps log. */
function hideArguments(error: unknown): never {
  delete (Object(error) as { command?: unknown }).command;
  throw error;
}

function overIoredis(client: Ioredis): Connection {
  // Before 5.11, auto-pipelining takes the script for the key, and so mixes the calls of different
  // masters in one pipeline, which fails. A pipeline of the call's own is routed by its keys.
  const needsOwnPipeline = client.isCluster && client.options.enableAutoPipelining;
  return {
    isCluster: client.isCluster,
    isClosed: () => client.status === 'end',
    async run(how, script, keys, input) {
      const command = how === 'eval' ? 'evalBuffer' : 'evalshaBuffer';
      const args = [script, keys.length, keys, input];
      if (!needsOwnPipeline) return client[command](...args).catch(hideArguments);
      const [error, answer] = (await client.pipeline([[command, ...args]]).exec())![0]!;
      return error ? hideArguments(error) : answer;
    },
    get: (key) => client.getBuffer(key),
    set: (key, value, ttlMs) => client.set(key, value, 'PX', ttlMs).catch(hideArguments),
    async masters() {
      if (!client.isCluster) return [ioredisMaster(client)];
      // Until it is ready, the client knows only the nodes that it was given.
      if (client.status !== 'ready') await client.ping();
      const nodes = (client as unknown as Cluster).nodes('master');
      return nodes.map((node) => ioredisMaster(node, `${node.options.host}:${node.options.port}`));
    },
  };
}

function ioredisMaster(client: Redis, address?: string): Master {
  return { address, info: () => client.info(), ownConnection: async () => besideIoredis(client) };
}

/** Calls a function with the plain client that talks to one master. */
type WithNode = <T>(use: (node: RedisClientType) => Promise<T>) => Promise<T>;

function nodeRedisMaster(withNode: WithNode, address?: string): Master {
  return {
    address,
    info: () => withNode(async (node) => String(await node.info())),
    ownConnection: () => withNode(async (node) => besideNodeRedis(node)),
  };
}

function nodeRedisMasters(client: NodeRedis): Master[] {
  if ('getSentinelNode' in client) {
    // No public method gives the master's client, or the options with which to make another.
    return [nodeRedisMaster((use) => client._execute(false, (node) => use(node as never)))];
  }
  if ('execute' in client) {
    return [nodeRedisMaster(async (use) => client.execute((node) => use(node as never)))];
  }
  if (!('nodeClient' in client)) return [nodeRedisMaster((use) => use(client))];
  if (client.masters.length === 0) throw new Error('The client is not connected');
  return client.masters.map((node) =>
    nodeRedisMaster(async (use) => use((await client.nodeClient(node)) as never), node.address),
  );
}

function overNodeRedis(client: NodeRedis): Connection {
  const binary = (client as RedisClientType).withTypeMapping({ [BLOB_STRING]: Buffer });
  return {
    isCluster: 'nodeClient' in client,
    // A pool that is not open may still connect for a command.
    isClosed: () => !client.isOpen && !('execute' in client),
    run: (how, script, keys, input) => binary[how](script, { keys, arguments: [input] }),
    get: (key) => binary.get(key),
    set: (key, value, ttlMs) =>
      binary.set(key, value, { expiration: { type: 'PX', value: ttlMs } }),
    masters: async () => nodeRedisMasters(client),
  };
}

export function isRedisClient(value: unknown): boolean {
  return hasMethods(value, 'callBuffer') || hasMethods(value, 'withTypeMapping');
}

export function connectionOver(client: RedisClient): Connection {
  return 'callBuffer' in client
    ? overIoredis(client as unknown as Ioredis)
    : overNodeRedis(client as unknown as RedisClientType);
}
