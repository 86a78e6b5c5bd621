import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { connect } from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { lockSqlite } from '../support/sqlite-file.js';
import { startProxy, type TcpProxy } from '../support/tcp-proxy.js';
import { gist, newFleet, type Fleet, type Payments, type ProcessSetup } from './payments.js';
import { DURABLE_DRIVERS, SERVERS } from './servers.js';
import { newSpace, openStore, type Store } from './stores.js';

/** Keeps 20 connections busy with fresh payments, each until it breaks. */
function keepPaying(app: Payments) {
  const agent = new Agent({ keepAlive: true });
  const keys: string[] = [];
  const statuses: number[] = [];
  const pay = (key: string) =>
    new Promise<number>((resolve, reject) => {
      const headers = { 'idempotency-key': key, 'content-type': 'application/json' };
      request(`${app.url}/brief`, { method: 'POST', agent, headers }, (reply) => {
        reply.on('error', reject).resume();
        reply.on('end', () => resolve(reply.statusCode!));
      })
        .on('error', reject)
        .end('{"amount":45}');
    });
  const connections = Array.from({ length: 20 }, async (_, at) => {
    // Out of step, so that some payment is running at every moment.
    await sleep(at * 5);
    for (;;) statuses.push(await pay(keys[keys.push(randomUUID()) - 1]!));
  });
  return {
    keys,
    statuses,
    flowing: eventually(() => expect(statuses.length).toBeGreaterThan(40)),
    ended: Promise.allSettled(connections),
  };
}

const OTHER_SERVERS: [string, Partial<ProcessSetup>][] = [
  ['on Fastify', { platform: 'fastify' }],
  ['with forceCloseConnections', { forceCloseConnections: true }],
];

for (const driver of DURABLE_DRIVERS) {
  const { name, own, describeOwn } = SERVERS[driver];

  describeOwn(`a deploy on ${name}`, () => {
    let server: Awaited<ReturnType<typeof own>>;
    let proxy: TcpProxy | undefined;
    let store: Store;
    let fleet: Fleet;
    let heir: Payments;

    beforeAll(async () => {
      server = await own();
      if ('port' in server) proxy = await startProxy(server.port);
      store = { driver, url: server.url, space: newSpace() };
      fleet = newFleet();
      [heir] = (await fleet.start({ store })) as [Payments];
    }, 120_000);

    afterAll(async () => {
      await fleet.stop();
      await proxy?.close();
      await server.stop();
    });

    async function startLeaver(setup: Partial<ProcessSetup>) {
      const url = proxy?.inPlaceOf(server.url) ?? server.url;
      const [app] = (await fleet.start({ store: { ...store, url }, ...setup })) as [Payments];
      return { app, exited: once(app.child, 'exit') };
    }

    /** Keeps the store from answering, until the function that this returns is called. */
    function hang() {
      proxy?.hang();
      return proxy ? () => proxy!.restore() : lockSqlite(server.url);
    }

    /** A key that was left claimed would be refused, as in progress now and as unknown later. */
    async function expectNoneStuck(route: 'brief' | 'default', keys: string[]) {
      const answers = await Promise.all(keys.map((key) => heir.pay(route, key)));
      expect(answers.map(gist).filter((it) => it !== 'ran' && it !== 'replayed')).toEqual([]);
      expect(keys.filter((key) => fleet.charges(key).length !== 1)).toEqual([]);
    }

    test.each<[string, Partial<ProcessSetup>]>([
      ['with shutdown hooks', {}],
      ...(driver === 'ioredis' ? OTHER_SERVERS : []),
      ['with the client closed in onModuleDestroy', { closesIn: 'onModuleDestroy' }],
      ['with it closed in beforeApplicationShutdown', { closesIn: 'beforeApplicationShutdown' }],
      ['without shutdown hooks', { listener: 'none' }],
    ])(
      'under keep-alive traffic %s, SIGTERM ends the process and leaves no key stuck',
      async (_, setup) => {
        const { app, exited } = await startLeaver(setup);
        const traffic = keepPaying(app);
        await traffic.flowing;
        app.child.kill('SIGTERM');
        expect(await exited).toEqual([null, 'SIGTERM']);
        await traffic.ended;
        await expectNoneStuck('brief', traffic.keys);
      },
    );

    // These do not depend on the store.
    if (driver === 'ioredis') {
      test('SIGTERM ends an HTTP/2 session once its payment is answered, and then the process', async () => {
        const { app, exited } = await startLeaver({ platform: 'http2' });
        const key = randomUUID();
        const session = connect(app.url);
        const toldToLeave = once(session, 'goaway', { signal: AbortSignal.timeout(15_000) });
        const headers = {
          'idempotency-key': key,
          'content-type': 'application/json',
          'x-hold': 'yes',
        };
        const stream = session.request({ ':method': 'POST', ':path': '/default', ...headers });
        const reply = once(stream.end('{"amount":45}').resume(), 'response');
        await eventually(() => expect(fleet.charges(key)).toHaveLength(1));
        await app.terminate();
        await toldToLeave;
        app.finish(key);
        expect((await reply)[0][':status']).toBe(201);
        expect(await exited).toEqual([null, 'SIGTERM']);
      });

      test('requests are served while shutdown waits for slow work', async () => {
        const { app, exited } = await startLeaver({});
        const slow = await app.hold('default');
        await app.terminate();
        expect(gist(await app.pay('default', randomUUID()))).toBe('ran');
        app.finish(slow.key);
        expect(gist(await slow.reply)).toBe('ran');
        await exited;
      });

      test('without hooks, a second SIGTERM does not cut the wait short', async () => {
        const { app, exited } = await startLeaver({ listener: 'none' });
        const slow = await app.hold('default');
        app.child.kill('SIGTERM');
        await eventually(() => expect(app.pay('default', randomUUID())).rejects.toThrow());
        app.child.kill('SIGTERM');
        app.finish(slow.key);
        expect([gist(await slow.reply), await exited]).toEqual(['ran', [null, 'SIGTERM']]);
      });

      test('a signal for which the app has its own listener is left to that listener', async () => {
        const { app } = await startLeaver({ listener: 'own' });
        await app.terminate();
        expect(gist(await app.pay('default', randomUUID()))).toBe('ran');
      });

      test.each(['signal-exit', 'sends-again'] as const)(
        'a listener that only passes the signal on (%s) does not cut the work short',
        async (listener) => {
          const { app, exited } = await startLeaver({ listener });
          const slow = await app.hold('default');
          app.child.kill('SIGTERM');
          await eventually(() => expect(app.pay('default', randomUUID())).rejects.toThrow());
          app.finish(slow.key);
          expect(gist(await slow.reply)).toBe('ran');
          await exited;
        },
      );
    }

    test.each(['hooks', 'none'] as const)(
      'workers that go on taking jobs lose no save and fail few jobs (listener: %s)',
      async (listener) => {
        const { app, exited } = await startLeaver({ listener, hasWorkers: true });
        const jobs = () =>
          fleet.charges().filter(({ key }) => key.startsWith(`job ${app.child.pid} `));
        await eventually(() => expect(jobs().length).toBeGreaterThan(10));
        app.child.kill('SIGTERM');
        await exited;

        const { backend, close } = await openStore(store);
        const imports = [IdempotencyModule.forRoot({ backend })];
        const operator = await (await Test.createTestingModule({ imports }).compile()).init();
        const service = operator.get(IdempotencyService);
        const reports = await Promise.all(
          jobs().map(({ key }) => service.inspect({ scope: 'jobs', key })),
        );
        await operator.close();
        await close();
        expect(reports.filter((report) => report?.state !== 'finished')).toEqual([]);
        expect(fleet.refusedJobs(app).length).toBeLessThan(20);
      },
    );

    test('SIGTERM while 200 claims hang waits until they are given back', async () => {
      const { app, exited } = await startLeaver({ options: { storeTimeoutMs: 500 } });
      const keys = Array.from({ length: 200 }, () => randomUUID());
      const restore = hang();
      const refusals = await Promise.all(keys.map((key) => app.pay('default', key)));
      expect(new Set(refusals.map(gist))).toEqual(new Set(['503 STORE_UNAVAILABLE']));
      await app.terminate();
      // Time in which a process that does not wait would end.
      await sleep(1000);
      restore();
      await exited;
      await expectNoneStuck('default', keys);
    });
  });
}
