import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { eventually } from '../support/eventually.js';
import { holding, startProxy, type TcpProxy } from '../support/tcp-proxy.js';
import { gist, newFleet, type Fleet, type Payments } from './payments.js';
import { SERVER_DRIVERS, SERVERS } from './servers.js';
import { newSpace } from './stores.js';

const storeTimeoutMs = 700;
/** Room for a busy machine, and still less than any driver's own timeout. */
const MARGIN_MS = 2500;
const UNAVAILABLE = '503 STORE_UNAVAILABLE';

for (const driver of ['node-redis', ...SERVER_DRIVERS] as const) {
  const { name, own, describeOwn } = SERVERS[driver];

  describeOwn(`an outage of ${name}`, () => {
    let server: Awaited<ReturnType<typeof own>>;
    let proxy: TcpProxy;
    let fleet: Fleet;
    /** Reaches the server through the proxy. */
    let app: Payments;
    let witness: Payments;

    const outages = {
      'refuses connections': {
        begin: async () => proxy.refuse(),
        end: async () => proxy.restore(),
      },
      'hangs and then delivers': {
        begin: async () => proxy.hang(),
        end: async () => proxy.restore(),
      },
      'crashes and restarts': { begin: () => server.kill(), end: () => server.start() },
    };

    beforeAll(async () => {
      server = await own();
      proxy = await startProxy(server.port);
      fleet = newFleet();
      const store = { driver, url: server.url, space: newSpace() };
      const url = proxy.inPlaceOf(server.url);
      [app, witness] = (await fleet.start(
        { store: { ...store, url }, options: { storeTimeoutMs } },
        { store },
      )) as [Payments, Payments];
    }, 120_000);

    beforeEach(async () => {
      for (const each of [app, witness]) await each.payUntil('replayed', 'default', randomUUID());
    });

    afterAll(async () => {
      await fleet.stop();
      await proxy.close();
      await server.stop();
    });

    async function inTime<T>(reply: Promise<T>) {
      const askedAt = performance.now();
      const answer = await reply;
      expect(performance.now() - askedAt).toBeLessThan(storeTimeoutMs + MARGIN_MS);
      return answer;
    }

    for (const [outage, { begin, end }] of Object.entries(outages)) {
      test(`when it ${outage} at the claim, nothing runs, and later the key does`, async () => {
        const key = randomUUID();
        await begin();
        const refusal = await inTime(app.pay('default', key)).finally(end);
        expect(gist(refusal)).toBe(UNAVAILABLE);
        expect(refusal.headers['retry-after']).toMatch(/^\d+$/);
        expect(fleet.charges(key)).toEqual([]);

        await app.payUntil('ran', 'default', key);
        await witness.payUntil('replayed', 'default', key);
        expect(fleet.charges(key)).toHaveLength(1);
      });

      test(`when it ${outage} at the save, the caller and later retries get the reply`, async () => {
        const { key, reply } = await app.hold('default');
        await begin();
        app.finish(key);
        const first = await inTime(reply).finally(end);
        expect(gist(first)).toBe('ran');

        expect((await witness.payUntil('replayed', 'default', key)).text).toBe(first.text);
        expect(fleet.charges(key)).toHaveLength(1);
      });
    }

    test('a claim whose answer is lost leaves no key stuck, and runs once', async () => {
      const key = randomUUID();
      const dropped = proxy.dropAnswer(holding(key));
      const first = await app.pay('default', key);
      await dropped;
      // A driver that sends the claim again gets it granted. Otherwise it is given back.
      expect(['ran', UNAVAILABLE]).toContain(gist(first));
      expect(fleet.charges(key)).toHaveLength(first.status === 201 ? 1 : 0);

      await witness.payUntil('replayed', 'default', key);
      expect(fleet.charges(key)).toHaveLength(1);
    });

    test('a save whose answer is lost is delivered and replayed', async () => {
      const { key, reply } = await app.hold('default');
      const dropped = proxy.dropAnswer(holding('"receipt"'));
      app.finish(key);
      await dropped;
      const replay = await witness.pay('default', key);
      const first = await reply;

      expect([gist(first), gist(replay), replay.text]).toEqual(['ran', 'replayed', first.text]);
      expect((await app.payUntil('replayed', 'default', key)).text).toBe(first.text);
      expect(fleet.charges(key)).toHaveLength(1);
    });

    test('an owner that is cut off past its lease is signalled, and still saves', async () => {
      const { key, reply } = await app.hold('leased');
      proxy.refuse();
      try {
        await witness.payUntil('409 OUTCOME_UNKNOWN', 'leased', key);
        await eventually(() => expect(fleet.aborts(key)).toHaveLength(1));
      } finally {
        proxy.restore();
      }
      await witness.payUntil('409 IN_PROGRESS', 'leased', key);
      app.finish(key);

      const first = await reply;
      expect((await witness.payUntil('replayed', 'leased', key)).text).toBe(first.text);
      expect(fleet.charges(key)).toHaveLength(1);
    });
  });
}
