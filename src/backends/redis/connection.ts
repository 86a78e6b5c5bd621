type Method = (...args: never[]) => unknown;

/** ioredis 5 or 6 (`Redis`, `Cluster`), or node-redis 5 or 6 (client, pool, cluster, sentinel). */
export type RedisClient = { callBuffer: Method } | { withTypeMapping: Method; evalSha: Method };

/** What the backend needs of either driver. Keys get the client's own prefix; strings are Buffers. */
export interface Connection {
  readonly isCluster: boolean;
  evalSha(sha: string, keys: string[], input: Buffer): Promise<unknown>;
  eval(source: string, keys: string[], input: Buffer): Promise<unknown>;
  get(key: string): Promise<Buffer | null>;
  set(key: string, value: Buffer, ttlMs: number): Promise<unknown>;
  /** The INFO text of each master, with its address in a Cluster. */
  describeMasters(): Promise<MasterInfo[]>;
}

export interface MasterInfo {
  readonly address?: string;
  readonly info: string;
}

type EvalArguments = [script: string, keyCount: number, keys: string[], input: Buffer];

interface Ioredis {
  readonly isCluster: boolean;
  readonly options: { host: string; port: number; enableAutoPipelining?: boolean };
  evalshaBuffer(...args: EvalArguments): Promise<unknown>;
  evalBuffer(...args: EvalArguments): Promise<unknown>;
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
  async function run(
    command: 'evalshaBuffer' | 'evalBuffer',
    ...args: EvalArguments
  ): Promise<unknown> {
    if (!needsOwnPipeline) return client[command](...args);
    const [[error, answer]] = await client.pipeline([[command, ...args]]).exec();
    if (error) throw error;
    return answer;
  }
  return {
    isCluster: client.isCluster,
    evalSha: (sha, keys, input) =>
      run('evalshaBuffer', sha, keys.length, keys, input).catch(hideArguments),
    eval: (source, keys, input) =>
      run('evalBuffer', source, keys.length, keys, input).catch(hideArguments),
    get: (key) => client.getBuffer(key),
    set: (key, value, ttlMs) => client.set(key, value, 'PX', ttlMs).catch(hideArguments),
    async describeMasters() {
      if (!client.isCluster) return [{ info: String(await client.info()) }];
      // Until it is ready, the client knows only the nodes that it was given.
      await client.ping();
      return Promise.all(
        client.nodes('master').map(async (node) => ({
          address: `${node.options.host}:${node.options.port}`,
          info: String(await node.info()),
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
    evalSha: (sha, keys, input) => binary.evalSha(sha, { keys, arguments: [input] }),
    eval: (source, keys, input) => binary.eval(source, { keys, arguments: [input] }),
    get: (key) => binary.get(key),
    set: (key, value, ttlMs) =>
      binary.set(key, value, { expiration: { type: 'PX', value: ttlMs } }),
    async describeMasters() {
      if (!isCluster) {
        const info = client.getSentinelNode ? client.sendCommand(false, ['INFO']) : client.info();
        return [{ info: String(await info) }];
      }
      if (client.masters.length === 0) throw new Error('The client is not connected');
      return Promise.all(
        client.masters.map(async (node) => ({
          address: node.address,
          info: String(await (await client.nodeClient(node)).info()),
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
