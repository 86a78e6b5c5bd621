import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { APP_ROWS } from '../test/faults/app-rows.js';
import type { TcpProxy } from '../test/support/tcp-proxy.js';
import { AppProcess } from './app-process.js';
import { bundleApp } from './bundle.js';
import { createLedgerFile, createLedgerTable, type Ledger } from './ledger.js';
import { Providers } from './providers.js';
import { linkTo, SERVERS, type Server } from './servers.js';
import { MODES, timesOf, type Settings } from './settings.js';

const REPLICAS = [
  { platform: 'fastify', hasShutdownHooks: true },
  { platform: 'fastify', hasShutdownHooks: false },
  { platform: 'express', hasShutdownHooks: true },
  { platform: 'express', hasShutdownHooks: false },
] as const;

const SPACE = 'chaos';

/** A store, and four app processes that each reach it through proxies of their own. */
export interface Stage {
  readonly server: Server;
  readonly proxiesOf: ReadonlyMap<AppProcess, readonly TcpProxy[]>;
  readonly apps: readonly AppProcess[];
  /** The app that is never killed or deployed, so that a leak has the whole run to show. */
  readonly survivor: AppProcess;
  readonly providers: Providers;
  readonly ledger: Ledger;
}

/** Each part goes into `teardown` as soon as it exists. The apps are not started yet. */
export async function buildStage(
  { mode, seed, sabotage, faults }: Settings,
  teardown: (() => Promise<unknown>)[],
  onCrash: (error: Error) => void,
): Promise<Stage> {
  const folder = await mkdtemp(join(tmpdir(), 'idempotency-chaos-'));
  teardown.push(() => rm(folder, { recursive: true, force: true }));
  const bundle = await bundleApp(folder);

  const { work } = MODES[mode];
  const { drivers, start } = SERVERS[MODES[mode].server];
  const server: Server = await start(faults.includes('failover'));
  teardown.push(() => server.stop());

  const ledgerFile = join(folder, 'ledger');
  const direct = { driver: drivers[0]!, url: server.url, space: SPACE };
  const written =
    work !== 'plain' && APP_ROWS[direct.driver]
      ? await createLedgerTable(direct)
      : createLedgerFile(ledgerFile);
  const providers = new Providers();
  const ledger: Ledger =
    work === 'steps' ? async () => (await written()).concat(providers.effects) : written;

  const times = timesOf({ mode });
  const proxiesOf = new Map<AppProcess, TcpProxy[]>();
  for (const [at, { platform, hasShutdownHooks }] of REPLICAS.entries()) {
    const { proxies, ...way } = await linkTo(server, at);
    const store = { driver: drivers[at % drivers.length]!, space: SPACE, ...way };
    const setup = { platform, store, ledger: ledgerFile, work, times, sabotage, hasShutdownHooks };
    const name = `${platform} and ${store.driver} (${at})`;
    const app = new AppProcess(name, bundle, setup, providers, onCrash);
    proxiesOf.set(app, proxies);
    teardown.push(() => app.kill().then(() => Promise.all(proxies.map((it) => it.close()))));
  }
  const apps = [...proxiesOf.keys()];
  return { server, proxiesOf, apps, survivor: apps[seed % apps.length]!, providers, ledger };
}
