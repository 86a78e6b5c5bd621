import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { eventually } from './eventually.js';
import { findProgram, freePort } from './programs.js';

export const REDIS_SERVER = findProgram('redis-server');
export const VALKEY_SERVER = findProgram('valkey-server');
export const INSTALL_REDIS = 'apt-get install redis-server';
export const INSTALL_VALKEY = 'put valkey-server on PATH (conda-forge has it)';
/** Whether `sharedRedis` can work. */
export const HAS_REDIS = Boolean(process.env.REDIS_URL ?? REDIS_SERVER);

export type RedisServer = Awaited<ReturnType<typeof startRedis>>;

export interface RedisSetup {
  program?: string;
  /** Lines of redis.conf, such as `appendfsync always`. AOF is on unless a line turns it off. */
  config?: string[];
  sentinel?: boolean;
}

/** The server at REDIS_URL, or a new one. Use a key prefix of your own, and never restart it. */
export async function sharedRedis(): Promise<{ url: string; stop: () => Promise<void> }> {
  const url = process.env.REDIS_URL;
  return url ? { url, stop: async () => undefined } : startRedis();
}

/** A server of the caller's own, with its data in a temporary folder. */
export async function startRedis({
  program = REDIS_SERVER,
  config = [],
  sentinel,
}: RedisSetup = {}) {
  if (!program) throw new Error(`redis-server is missing. To get it: ${INSTALL_REDIS}`);
  const folder = await mkdtemp(join(tmpdir(), 'idempotency-redis-'));
  const port = await freePort();
  const file = join(folder, 'redis.conf');
  const storage = sentinel ? [] : ['save ""', 'appendonly yes', 'repl-diskless-sync-delay 0'];
  await writeFile(file, [`port ${port}`, 'bind 127.0.0.1', ...storage, ...config].join('\n'));
  let child: ChildProcess;
  const killNow = () => child.kill('SIGKILL');

  async function command(name: string, ...args: (string | number)[]): Promise<any> {
    const client = new Redis(port, '127.0.0.1', {
      retryStrategy: () => null,
      enableReadyCheck: false,
    }).on('error', () => undefined);
    try {
      return await client.call(name, ...args);
    } finally {
      client.disconnect();
    }
  }

  /** Starts the server again after `kill`, on the same port and data. */
  async function start() {
    child = spawn(program!, [file, ...(sentinel ? ['--sentinel'] : [])], {
      cwd: folder,
      stdio: 'ignore',
    });
    process.on('exit', killNow);
    // After a crash it reads its whole log first.
    await eventually(() => command('PING'), 120_000);
  }

  /** As a crash would: nothing more is written to disk. */
  async function kill() {
    process.off('exit', killNow);
    if (killNow()) await once(child, 'exit');
  }

  await start();
  return {
    port,
    url: `redis://127.0.0.1:${port}`,
    /** Sends one command over a connection of its own. */
    command,
    start,
    kill,
    /** Freezes the process. Its connections stay open, and `kill` loses what they hold. */
    pause: () => void child.kill('SIGSTOP'),
    resume: () => void child.kill('SIGCONT'),
    async stop() {
      await kill();
      await rm(folder, { recursive: true, force: true });
    },
  };
}

/** Masters that share the slots evenly. */
export async function startCluster(masters = 3, { program, config = [] }: RedisSetup = {}) {
  const nodes: RedisServer[] = [];
  const firstSlot = (node: number) => Math.round((node * 16_384) / masters);
  while (nodes.length < masters) {
    const [from, to] = [firstSlot(nodes.length), firstSlot(nodes.length + 1) - 1];
    const { node, busPort } = await startClusterNode({ program, config });
    await node.command('CLUSTER', 'ADDSLOTSRANGE', from, to);
    for (const met of nodes) await met.command('CLUSTER', 'MEET', '127.0.0.1', node.port, busPort);
    nodes.push(node);
  }
  for (const node of nodes) await untilMatch(() => node.command('CLUSTER', 'INFO'), /state:ok/);
  return { nodes, stop: () => Promise.all(nodes.map((node) => node.stop())) };
}

export async function startClusterNode({ program, config = [] }: RedisSetup) {
  // The default bus port is 10,000 above the server's, which may be taken or out of range.
  const busPort = await freePort();
  const lines = ['cluster-enabled yes', `cluster-port ${busPort}`, ...config];
  return { node: await startRedis({ program, config: lines }), busPort };
}

/** Resolves once the master has `count` replicas that have acknowledged a write. */
export async function untilReplicated(master: RedisServer, count = 1) {
  const acknowledged = new RegExp(`(state=online,offset=[1-9][^]*){${count}}`);
  await untilMatch(async () => {
    // It moves the stream on, and leaves no key.
    await master.command('EVAL', "redis.call('PUBLISH', 'replicated', '')", 0);
    return master.command('INFO', 'replication');
  }, acknowledged);
}

/** A master and its replica, watched by one Sentinel. */
export async function startSentinel({ program }: RedisSetup = {}) {
  const name = 'records';
  const master = await startRedis({ program });
  const replica = await startRedis({ program, config: [`replicaof 127.0.0.1 ${master.port}`] });
  await untilMatch(() => replica.command('INFO', 'replication'), /master_link_status:up/);
  const sentinel = await startRedis({
    program,
    sentinel: true,
    config: [
      `sentinel monitor ${name} 127.0.0.1 ${master.port} 1`,
      `sentinel down-after-milliseconds ${name} 2000`,
      `sentinel failover-timeout ${name} 3000`,
    ],
  });
  await untilMatch(() => sentinel.command('SENTINEL', 'REPLICAS', name), /master-link-status,ok/);
  const servers = [sentinel, master, replica];
  return { name, master, replica, sentinel, stop: () => Promise.all(servers.map((s) => s.stop())) };
}

export function untilMatch(ask: () => Promise<unknown>, pattern: RegExp) {
  return eventually(async () => {
    const answer = String(await ask());
    if (!pattern.test(answer)) throw new Error(`Waited for ${pattern}, and got: ${answer}`);
  });
}
