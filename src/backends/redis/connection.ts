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

interface Ioredis {
  readonly isCluster: boolean;
  readonly options: { host: string; port: number; enableAutoPipelining?: boolean };
  evalshaBuffer(...args: unknown[]): Promise<unknown>;
  evalBuffer(...args: unknown[]): Promise<unknown>;
  pipeline(commands: unknown[][]): { exec(): Promise<[[Error | null, unknown]]> };
  getBuffer(key: string): Promise<Buffer | null>;
  set(key: string, value: Buffer, unit: 'PX', ttlMs: number): Promise<unknown>;
  ping(): Promise<unknown>;
  info(): Promise<unknown>;
  nodes(role: 'master'): Ioredis[];
}

interface NodeRedis {
  readonly masters: { address: string }[];
  withTypeMapping(mapping: Record<number, unknown>): NodeRedis;
  evalSha(sha: string, call: { keys: string[]; arguments: Buffer[] }): Promise<unknown>;
  eval(source: string, call: { keys: string[]; arguments: Buffer[] }): Promise<unknown>;
  get(key: string): Promise<Buffer | null>;
  set(key: string, value: Buffer, options: object): Promise<unknown>;
  info(): Promise<unknown>;
  nodeClient(node: unknown): Promise<NodeRedis>;
  /** Only on a Sentinel client, which could send a plain INFO to a replica. */
  getSentinelNode?: unknown;
  sendCommand(isReadonly: boolean, command: string[]): Promise<unknown>;
}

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
      const [[error, answer]] = await client.pipeline([[command, ...args]]).exec();
      return error ? hideArguments(error) : answer;
    },
    get: (key) => client.getBuffer(key),
    set: (key, value, ttlMs) => client.set(key, value, 'PX', ttlMs).catch(hideArguments),
    async describeMasters() {
      if (!client.isCluster) return [{ info: await client.info() }];
      // Until it is ready, the client knows only the nodes that it was given.
      await client.ping();
      return Promise.all(
        client.nodes('master').map(async (node) => ({
          address: `${node.options.host}:${node.options.port}`,
          info: await node.info(),
        })),
      );
    },
  };
}

function overNodeRedis(client: NodeRedis): Connection {
  const isCluster = typeof client.nodeClient === 'function';
  const binary = client.withTypeMapping({ [BLOB_STRING]: Buffer });
  return {
    isCluster,
    run: (how, script, keys, input) => binary[how](script, { keys, arguments: [input] }),
    get: (key) => binary.get(key),
    set: (key, value, ttlMs) =>
      binary.set(key, value, { expiration: { type: 'PX', value: ttlMs } }),
    async describeMasters() {
      if (client.getSentinelNode) return [{ info: await client.sendCommand(false, ['INFO']) }];
      if (!isCluster) return [{ info: await client.info() }];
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
  const client = Object(value) as Record<string, unknown>;
  return typeof (client.callBuffer ?? client.withTypeMapping) === 'function';
}

export function connectionOver(client: RedisClient): Connection {
  return 'callBuffer' in client
    ? overIoredis(client as unknown as Ioredis)
    : overNodeRedis(client as unknown as NodeRedis);
}
