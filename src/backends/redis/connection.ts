import type { Cluster, Redis } from 'ioredis';
import type { RedisClientType, RedisClusterType, RedisSentinelType } from 'redis';
import { hasMethods } from '../../core/option-checks.js';

type Method = (...args: never[]) => unknown;

/** ioredis 5 or 6 (`Redis`, `Cluster`), or node-redis 5 or 6 (client, pool, cluster, sentinel). */
export type RedisClient = { callBuffer: Method } | { withTypeMapping: Method; evalSha: Method };

/** What the backend needs of either driver. Keys get the client's own prefix; strings are Buffers. */
export interface Connection {
  readonly isCluster: boolean;
  run(how: 'evalSha' | 'eval', script: string, keys: string[], input: Buffer): Promise<unknown>;
  get(key: string): Promise<Buffer | null>;
  set(key: string, value: Buffer, ttlMs: number): Promise<unknown>;
  describeMasters(): Promise<MasterInfo[]>;
}

/** The INFO text of a master, with its address in a Cluster. */
export type MasterInfo = { readonly address?: string; readonly info: unknown };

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
    async run(how, script, keys, input) {
      const command = how === 'eval' ? 'evalBuffer' : 'evalshaBuffer';
      const args = [script, keys.length, keys, input];
      if (!needsOwnPipeline) return client[command](...args).catch(hideArguments);
      const [error, answer] = (await client.pipeline([[command, ...args]]).exec())![0]!;
      return error ? hideArguments(error) : answer;
    },
    get: (key) => client.getBuffer(key),
    set: (key, value, ttlMs) => client.set(key, value, 'PX', ttlMs).catch(hideArguments),
    async describeMasters() {
      if (!client.isCluster) return [{ info: await client.info() }];
      // Until it is ready, the client knows only the nodes that it was given.
      await client.ping();
      const masters = (client as unknown as Cluster).nodes('master');
      const addressOf = ({ options }: Redis): string => `${options.host}:${options.port}`;
      return Promise.all(
        masters.map(async (it) => ({ address: addressOf(it), info: await it.info() })),
      );
    },
  };
}

function overNodeRedis(client: RedisClientType | RedisClusterType | RedisSentinelType): Connection {
  const binary = (client as RedisClientType).withTypeMapping({ [BLOB_STRING]: Buffer });
  return {
    isCluster: 'nodeClient' in client,
    run: (how, script, keys, input) => binary[how](script, { keys, arguments: [input] }),
    get: (key) => binary.get(key),
    set: (key, value, ttlMs) =>
      binary.set(key, value, { expiration: { type: 'PX', value: ttlMs } }),
    async describeMasters() {
      // A Sentinel client could send a plain INFO to a replica.
      if ('getSentinelNode' in client) return [{ info: await client.sendCommand(false, ['INFO']) }];
      if (!('nodeClient' in client)) return [{ info: await client.info() }];
      if (client.masters.length === 0) throw new Error('The client is not connected');
      return Promise.all(
        client.masters.map(async (node) => ({
          address: node.address,
          info: await (await client.nodeClient(node)).info(),
        })),
      );
    },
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
