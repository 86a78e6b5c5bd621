import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect } from '@jest/globals';
import { APP_ROWS, readRows } from '../../faults/app-rows.js';
import { SERVERS } from '../../faults/servers.js';
import { newSpace, openStore, pauseProcess, type Driver } from '../../faults/stores.js';
import { bundleInto } from '../../support/bundle.js';
import { everyStepCase } from './every-case.js';
import type { Site } from './site.js';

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
  let script: string;
  let spare: ReturnType<typeof load>;

  function load() {
    const child = fork(script, { execArgv: [] });
    const loaded = messageFrom(child, 'loaded');
    loaded.catch(() => undefined);
    return { child, loaded };
  }

  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'idempotency-checkout-'));
    script = bundleInto(folder, 'test/steps/cases/checkout-process.ts');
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

/** Sites on a real server, where a victim is a process that gets real signals. */
function useServerSites(driver: Driver): () => Promise<Site> {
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
      // The other servers are the suite's own, and go with their data.
      if (driver !== 'ioredis') return;
      for await (const keys of admin.client.scanStream({ match: `*${store.space}*` })) {
        if (keys.length > 0) await admin.client.del(keys);
      }
    }

    await APP_ROWS[driver]?.create(admin.client, store.space);
    const database = {
      table: store,
      rowsOf: (cart: string) => readRows(store, admin.client, cart),
    };

    return {
      ...(APP_ROWS[driver] && { database }),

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
          pause: () => pauseProcess(child, store),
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

export function everyStepCaseOn(driver: Driver) {
  const { name, describeShared } = SERVERS[driver];
  describeShared(`steps on ${name}`, () => everyStepCase(useServerSites(driver)));
}
