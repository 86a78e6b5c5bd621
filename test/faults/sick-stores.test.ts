import { fork } from 'node:child_process';
import { once } from 'node:events';
import { afterAll, afterEach, beforeAll, expect, jest, test } from '@jest/globals';
import { clock } from '../../src/core/clock.js';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { holding, startProxy, type TcpProxy } from '../support/tcp-proxy.js';
import { SERVER_DRIVERS, SERVERS } from './servers.js';
import { newSpace, openStore, type Store } from './stores.js';

const UNAVAILABLE = { code: 'IDEMPOTENCY_STORE_UNAVAILABLE' };

/** Runs the module's clock 20 times as fast. A timeout keeps its length: the server is no faster. */
function hurry(exceptMs: number) {
  const { now, after } = clock;
  const from = now();
  jest.spyOn(clock, 'now').mockImplementation(() => from + (now() - from) * 20);
  jest
    .spyOn(clock, 'after')
    .mockImplementation((ms, task) => after(ms >= exceptMs ? ms : ms / 20, task));
}

afterEach(() => void jest.restoreAllMocks());

for (const driver of ['node-redis', ...SERVER_DRIVERS] as const) {
  const { name, own, describeOwn } = SERVERS[driver];

  describeOwn(`a sick ${name}`, () => {
    let server: Awaited<ReturnType<typeof own>>;
    let proxy: TcpProxy;
    let store: Store;

    beforeAll(async () => {
      server = await own();
      proxy = await startProxy(server.port);
      const url = proxy.inPlaceOf(server.url);
      store = { driver, url, space: newSpace() };
    });

    afterAll(async () => {
      await proxy.close();
      await server.stop();
    });

    // These send a claim again when its connection breaks, so that call succeeds.
    if (!['ioredis', 'mysql', 'mariadb'].includes(driver)) {
      test('a claim that lands 40 s after its 503 is given back', async () => {
        const { backend, close } = await openStore(store);
        const storeTimeoutMs = 60_000;
        const { app, service } = await startApp({ options: { backend, storeTimeoutMs } });
        const call = { scope: 'payout', key: 'the-late-one' };
        const stranded = proxy.strand(holding(call.key));
        hurry(storeTimeoutMs);
        await expect(service.run(call, () => 'early')).rejects.toMatchObject(UNAVAILABLE);

        await new Promise<void>((resolve) => clock.after(40_000, resolve));
        const release = jest.spyOn(backend, 'release');
        (await stranded)();
        await eventually(async () => {
          expect(await Promise.all(release.mock.results.map(({ value }) => value))).toContain(true);
        });
        expect(await service.run(call, () => 'ran')).toBe('ran');
        await app.close();
        await close();
      });
    }

    test('150,000 calls while it hangs take little memory, and a pending save is kept', async () => {
      const script = new URL('flood-process.ts', import.meta.url);
      const child = fork(script, [JSON.stringify(store)], {
        execArgv: ['--import', 'tsx', '--expose-gc'],
      });
      const tell = async (order: string) => (child.send(order), (await once(child, 'message'))[0]);
      try {
        await once(child, 'message');
        proxy.hang();
        const { refused, grownMb } = await tell('flood');
        proxy.restore();
        expect(refused).toBe(150_000);
        expect(grownMb).toBeLessThan(25);
        expect(await tell('recover')).toEqual({ pending: 'saved', flooded: 'ran' });
      } finally {
        child.kill('SIGKILL');
      }
    }, 240_000);
  });
}
