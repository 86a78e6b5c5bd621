import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startPostgres } from '../test/support/postgres-server.js';
import { startProxy, type TcpProxy } from '../test/support/tcp-proxy.js';
import { AppProcess, bundleApp } from './app-process.js';
import { createLedgerFile, createLedgerTable, type Ledger } from './ledger.js';
import { Providers } from './providers.js';
import { ReplicatedRedis, startDurableRedis } from './replicated-redis.js';
import { MODES, type Settings } from './settings.js';

const REPLICAS = [
  { platform: 'fastify', redisDriver: 'node-redis', hasShutdownHooks: true },
  { platform: 'fastify', redisDriver: 'ioredis', hasShutdownHooks: false },
  { platform: 'express', redisDriver: 'node-redis', hasShutdownHooks: true },
  { platform: 'express', redisDriver: 'ioredis', hasShutdownHooks: false },
] as const;

/** A backend server, and four app processes that each reach it through a proxy of their own. */
export interface Stage {
  readonly server: { url: string; kill(): Promise<void>; start(): Promise<void> };
  readonly proxies: readonly TcpProxy[];
  readonly apps: readonly AppProcess[];
  /** The app that is never killed or deployed, so that a leak has the whole run to show. */
  readonly survivor: AppProcess;
  readonly providers: Providers;
  readonly ledger: Ledger;
}

function startServer({ mode, faults }: Settings) {
  if (MODES[mode].server === 'postgres') return startPostgres({ config: ['fsync=on'] });
  return faults.includes('failover') ? ReplicatedRedis.start() : startDurableRedis();
}

/** Each part goes into `teardown` as soon as it exists. The apps are not started yet. */
export async function buildStage(
  settings: Settings,
  teardown: (() => Promise<unknown>)[],
  onCrash: (error: Error) => void,
): Promise<Stage> {
  const { mode, seed, sabotage } = settings;
  const folder = await mkdtemp(join(tmpdir(), 'idempotency-chaos-'));
  teardown.push(() => rm(folder, { recursive: true, force: true }));
  const bundle = join(folder, 'app.mjs');
  await bundleApp(bundle);

  const { work } = MODES[mode];
  const onRedis = MODES[mode].server === 'redis';
  const server = await startServer(settings);
  teardown.push(() => server.stop());

  const ledgerFile = join(folder, 'ledger');
  const written =
    work !== 'plain' && 'query' in server
      ? await createLedgerTable(server.query)
      : createLedgerFile(ledgerFile);
  const providers = new Providers();
  const ledger: Ledger =
    work === 'steps' ? async () => (await written()).concat(providers.effects) : written;

  const proxies: TcpProxy[] = [];
  const apps: AppProcess[] = [];
  for (const { platform, redisDriver, hasShutdownHooks } of REPLICAS) {
    const proxy = await startProxy(server.port);
    const url = server.url.replace(`:${server.port}`, `:${proxy.port}`);
    const store = { driver: onRedis ? redisDriver : 'pg', url, space: 'chaos' } as const;
    const setup = { platform, store, ledger: ledgerFile, work, sabotage, hasShutdownHooks };
    const name = `${platform} and ${store.driver} (${apps.length})`;
    const app = new AppProcess(name, bundle, setup, providers, onCrash);
    proxies.push(proxy);
    apps.push(app);
    teardown.push(() => app.kill().then(() => proxy.close()));
  }
  return { server, proxies, apps, survivor: apps[seed % apps.length]!, providers, ledger };
}
