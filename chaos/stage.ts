import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startPostgres } from '../test/support/postgres-server.js';
import { startRedis } from '../test/support/redis-server.js';
import { startProxy, type TcpProxy } from '../test/support/tcp-proxy.js';
import { AppProcess, bundleApp } from './app-process.js';
import { createLedgerFile, createLedgerTable, type Ledger } from './ledger.js';
import type { Effect } from './protocol.js';
import { Providers } from './providers.js';
import { MODES, type Settings } from './settings.js';

const REPLICAS = [
  { platform: 'express', redisDriver: 'ioredis' },
  { platform: 'fastify', redisDriver: 'node-redis' },
  { platform: 'fastify', redisDriver: 'ioredis' },
] as const;

/** A backend server, and three app processes that each reach it through a proxy of their own. */
export interface Stage {
  readonly server: { url: string; kill(): Promise<void>; start(): Promise<void> };
  readonly proxies: readonly TcpProxy[];
  readonly apps: readonly AppProcess[];
  readonly providers: Providers;
  readonly ledger: Ledger;
}

/** Each part goes into `teardown` as soon as it exists. The apps are not started yet. */
export async function buildStage(
  { mode, sabotage }: Settings,
  teardown: (() => Promise<unknown>)[],
  onCrash: (error: Error) => void,
): Promise<Stage> {
  const folder = await mkdtemp(join(tmpdir(), 'idempotency-chaos-'));
  teardown.push(() => rm(folder, { recursive: true, force: true }));
  const bundle = join(folder, 'app.mjs');
  await bundleApp(bundle);

  const { work } = MODES[mode];
  const onRedis = MODES[mode].server === 'redis';
  const server = onRedis
    ? await startRedis({ config: ['appendfsync always'] })
    : await startPostgres({ config: ['fsync=on'] });
  teardown.push(() => server.stop());

  const ledgerFile = join(folder, 'ledger');
  const written =
    work !== 'plain' && 'query' in server
      ? await createLedgerTable(server.query)
      : createLedgerFile(ledgerFile);
  const providers = new Providers();
  const ledger = async (): Promise<Effect[]> => (await written()).concat(providers.effects);

  const proxies: TcpProxy[] = [];
  const apps: AppProcess[] = [];
  for (const { platform, redisDriver } of REPLICAS) {
    const proxy = await startProxy(server.port);
    const url = server.url.replace(`:${server.port}`, `:${proxy.port}`);
    const store = { driver: onRedis ? redisDriver : 'pg', url, space: 'chaos' } as const;
    const setup = { platform, store, ledger: ledgerFile, work, sabotage };
    const app = new AppProcess(bundle, setup, providers, onCrash);
    proxies.push(proxy);
    apps.push(app);
    teardown.push(() => app.kill().then(() => proxy.close()));
  }
  return { server, proxies, apps, providers, ledger };
}
