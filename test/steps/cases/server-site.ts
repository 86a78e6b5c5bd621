import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect } from '@jest/globals';
import { buildSync } from 'esbuild';
import type pg from 'pg';
import { SERVERS } from '../../faults/servers.js';
import { newSpace, openStore, type Driver } from '../../faults/stores.js';
import type { Site } from './site.js';

const pathTo = (name: string) => fileURLToPath(new URL(name, import.meta.url));

function messageFrom(child: ChildProcess, wanted: string) {
  return new Promise<string>((resolve, reject) => {
    child.on('message', ({ topic, content }: any) => topic === wanted && resolve(content));
    child.once('exit', (code, signal) => reject(new Error(`The app ended: ${code ?? signal}`)));
  });
}

async function kill(child: ChildProcess) {
  if (child.kill('SIGKILL')) await once(child, 'exit');
}

/** Gives processes that have loaded the app. The next one loads while a test waits for a lease. */
function useProcesses() {
  let folder: string;
  let spare: ReturnType<typeof load>;

  function load() {
    const child = fork(join(folder, 'app.mjs'), { execArgv: [] });
    const loaded = messageFrom(child, 'loaded');
    loaded.catch(() => undefined);
    return { child, loaded };
  }

  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'idempotency-checkout-'));
    buildSync({
      entryPoints: [pathTo('checkout-process.ts')],
      outfile: join(folder, 'app.mjs'),
      bundle: true,
      format: 'esm',
      platform: 'node',
      packages: 'external',
    });
    symlinkSync(pathTo('../../../node_modules'), join(folder, 'node_modules'));
    spare = load();
  });
  afterAll(async () => {
    await kill(spare.child);
    rmSync(folder, { recursive: true });
  });

  return async () => {
    const { child, loaded } = spare;
    spare = load();
    await loaded;
    return child;
  };
}

/** The table has no unique constraint, so that a repeated insert shows. */
async function createDatabase(pool: pg.Pool, schema: string): Promise<Site['database'] & {}> {
  const table = `${schema}.app_rows`;
  await pool.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${table} (cart text, effect text)`);
  return {
    table,
    async rowsOf(cart) {
      const { rows } = await pool.query(`SELECT effect FROM ${table} WHERE cart = $1`, [cart]);
      return rows.map(({ effect }) => effect);
    },
  };
}

/** Sites on a real server, where a victim is a process that gets real signals. */
export function useServerSites(driver: Exclude<Driver, 'node-redis'>): () => Promise<Site> {
  const nextProcess = useProcesses();
  let server: { url: string; stop: () => Promise<void> };
  beforeAll(async () => void (server = await SERVERS[driver].shared()));
  afterAll(() => server.stop());

  return async () => {
    const store = { driver, url: server.url, space: newSpace() };
    const admin = await openStore(store);
    const closers: (() => unknown)[] = [];

    async function deleteRecords() {
      if (driver === 'pg') return admin.client.query(`DROP SCHEMA ${store.space} CASCADE`);
      for await (const keys of admin.client.scanStream({ match: `*${store.space}*` })) {
        if (keys.length > 0) await admin.client.del(keys);
      }
    }

    return {
      ...(driver === 'pg' && { database: await createDatabase(admin.client, store.space) }),

      async connect() {
        const { backend, client, close } = await openStore(store);
        closers.push(close);
        // The test of thirty checkouts at once proves nothing on a larger pool.
        if (driver === 'pg') expect(client.options.max).toBe(10);
        return backend;
      },

      async startVictim(settings, answer) {
        const child = await nextProcess();
        closers.push(() => kill(child));
        // The callback takes the error of a message to a process that has been killed.
        const tell = (topic: string, content: unknown) =>
          child.send({ topic, content }, () => undefined);
        child.on('message', async ({ topic, content }: any) => {
          if (topic.startsWith('question')) tell(topic, await answer(content));
        });
        tell('loaded', { store, settings });
        return {
          url: await messageFrom(child, 'listening'),
          kill: () => kill(child),
          pause: () => void child.kill('SIGSTOP'),
          wake: () => void child.kill('SIGCONT'),
        };
      },

      async close() {
        await Promise.all(closers.map((close) => close()));
        await deleteRecords();
        await admin.close();
      },
    };
  };
}
