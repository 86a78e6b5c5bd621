import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { gist, LEASE_MS, newFleet, type Fleet, type Payments } from './payments.js';
import { DURABLE_DRIVERS, SERVERS } from './servers.js';
import { newSpace, openStore, pauseProcess, type Store } from './stores.js';

const HOUR_MS = 3_600_000;
const IN_PROGRESS = '409 IN_PROGRESS';
const UNKNOWN = '409 OUTCOME_UNKNOWN';

for (const driver of DURABLE_DRIVERS) {
  const { name, shared, describeShared } = SERVERS[driver];

  describeShared(`several processes on ${name}`, () => {
    let server: Awaited<ReturnType<typeof shared>>;
    let store: Store;
    let fleet: Fleet;
    let apps: Payments[];
    let app: Payments;
    let other: Payments;
    let ahead: Payments;
    let behind: Payments;
    let doomed: Payments[];

    beforeAll(async () => {
      server = await shared();
      store = { driver, url: server.url, space: newSpace() };
      fleet = newFleet();
      const offsets = [0, 0, HOUR_MS, -HOUR_MS, 0, 0, 0, 0];
      apps = await fleet.start(...offsets.map((clockOffsetMs) => ({ store, clockOffsetMs })));
      [app, other, ahead, behind, ...doomed] = apps as [Payments, Payments, Payments, Payments];
    }, 180_000);

    afterAll(async () => {
      await fleet.stop();
      await server.stop();
    });

    async function asOperator<T>(act: (service: IdempotencyService) => Promise<T>) {
      const { backend, close } = await openStore(store);
      const imports = [IdempotencyModule.forRoot({ backend })];
      const module = await (await Test.createTestingModule({ imports }).compile()).init();
      try {
        return await act(module.get(IdempotencyService));
      } finally {
        await module.close();
        await close();
      }
    }

    const twoHundredAtOnce = (route: 'default' | 'waiting', key: string) =>
      Array.from({ length: 200 }, (_, at) =>
        (at % 2 ? app : other).pay(route, key, { headers: { 'x-hold': 'yes' } }),
      );

    async function finishWhenCharged(key: string) {
      await eventually(() => expect(fleet.charges(key)).not.toEqual([]));
      app.finish(key);
      other.finish(key);
    }

    test('eight that start at once on an empty store all serve the same records', async () => {
      const key = randomUUID();
      const answers: string[] = [];
      for (const each of apps) answers.push(gist(await each.pay('default', key)));
      expect(answers).toEqual(['ran', ...Array(7).fill('replayed')]);
    });

    test('200 equal requests over two run once, and each gets the reply or a 409', async () => {
      const key = randomUUID();
      const replies = twoHundredAtOnce('default', key);
      expect(gist(await Promise.race(replies))).toBe(IN_PROGRESS);
      await finishWhenCharged(key);
      const served = (await Promise.all(replies)).filter((reply) => gist(reply) !== IN_PROGRESS);
      expect(served.map(gist).filter((each) => each !== 'replayed')).toEqual(['ran']);
      expect(new Set(served.map(({ text }) => text)).size).toBe(1);
      expect(fleet.charges(key)).toHaveLength(1);
    });

    test('with waitMs, 200 equal requests over two run once and each gets the reply', async () => {
      const key = randomUUID();
      const replies = twoHundredAtOnce('waiting', key);
      // These queue up behind the duplicates, which are waiting by the time they are answered.
      await Promise.all([app, other].map((each) => each.pay('default', randomUUID())));
      await finishWhenCharged(key);
      const answers = await Promise.all(replies);
      expect(answers.map(gist).sort()).toEqual(['ran', ...Array(199).fill('replayed')]);
      expect(new Set(answers.map(({ text }) => text)).size).toBe(1);
      expect(fleet.charges(key)).toHaveLength(1);
    });

    describe('while leases run', () => {
      test.concurrent('a crashed payment never runs again until an operator says so', async () => {
        const victim = doomed[0]!;
        const [paid, unpaid] = await Promise.all([victim.hold('leased'), victim.hold('leased')]);
        victim.child.kill('SIGKILL');
        await expect(paid.reply).rejects.toThrow();

        expect(gist(await app.pay('leased', paid.key))).toBe(IN_PROGRESS);
        await app.payUntil(UNKNOWN, 'leased', paid.key);
        await other.payUntil(UNKNOWN, 'leased', unpaid.key);
        expect([paid, unpaid].map(({ key }) => fleet.charges(key).length)).toEqual([1, 1]);

        await asOperator(async (service) => {
          const listed = async (key: string) =>
            (await service.listUnknown()).records.find((record) => record.key === key)!;
          const record = await listed(paid.key);
          expect(record).toMatchObject({ state: 'unknown', route: 'POST /leased' });
          expect(record.deriveKey('charge')).toBe(fleet.charges(paid.key)[0]!.derived);
          await service.resolve(record, { status: 201, body: { receipt: 'found' } });
          await service.resolve(await listed(unpaid.key), { free: true });
          expect([await listed(paid.key), await listed(unpaid.key)]).toEqual([
            undefined,
            undefined,
          ]);
        });
        const replay = await app.pay('leased', paid.key);
        expect([gist(replay), replay.json]).toEqual(['replayed', { receipt: 'found' }]);
        expect(gist(await app.pay('leased', unpaid.key))).toBe('ran');
        expect([paid, unpaid].map(({ key }) => fleet.charges(key).length)).toEqual([1, 2]);
      });

      test.concurrent(
        'with rerun, one retry recovers a crash with the same derived key',
        async () => {
          const victim = doomed[1]!;
          const { key } = await victim.hold('rerun');
          victim.child.kill('SIGKILL');
          expect(gist(await app.pay('rerun', key))).toBe(IN_PROGRESS);
          await sleep(LEASE_MS);

          const retries = Array.from({ length: 20 }, (_, at) =>
            (at % 2 ? app : other).pay('rerun', key),
          );
          const answers = (await Promise.all(retries)).map(gist);
          await app.payUntil('replayed', 'rerun', key);
          expect(['ran', 'replayed', IN_PROGRESS]).toEqual(expect.arrayContaining(answers));
          const { derived } = fleet.charges(key)[0]!;
          expect(fleet.charges(key)).toMatchObject([
            { recovering: false, derived },
            { recovering: true, derived },
          ]);
        },
      );

      test.concurrent('a paused owner saves its result only if nobody took over', async () => {
        const sleeper = doomed[2]!;
        const [left, taken] = await Promise.all([sleeper.hold('leased'), sleeper.hold('rerun')]);
        pauseProcess(sleeper.child, store);
        await app.payUntil(UNKNOWN, 'leased', left.key);
        const takeover = await app.payUntil('ran', 'rerun', taken.key);

        sleeper.child.kill('SIGCONT');
        await eventually(() => {
          expect(fleet.aborts(taken.key)).toMatchObject([{ pid: sleeper.child.pid }]);
        });
        sleeper.finish(left.key);
        sleeper.finish(taken.key);
        const [late] = await Promise.all([left.reply, taken.reply]);

        expect((await other.payUntil('replayed', 'leased', left.key)).text).toBe(late.text);
        expect((await sleeper.pay('rerun', taken.key)).text).toBe(takeover.text);
        expect([left, taken].map(({ key }) => fleet.charges(key).length)).toEqual([1, 2]);
      });

      test.concurrent('work that runs for five leases stays in progress', async () => {
        const { key, reply } = await app.hold('rerun');
        for (const end = performance.now() + 5 * LEASE_MS; performance.now() < end;) {
          expect(gist(await other.pay('rerun', key))).toBe(IN_PROGRESS);
          await sleep(100);
        }
        app.finish(key);
        const first = await reply;
        expect((await other.pay('rerun', key)).text).toBe(first.text);
        expect(fleet.charges(key)).toHaveLength(1);
        expect(fleet.aborts(key)).toEqual([]);
      });

      test.concurrent('SIGTERM waits for the save, even if the client has hung up', async () => {
        const leaver = doomed[3]!;
        const hangUp = new AbortController();
        const connected = await leaver.hold('default');
        const gone = await leaver.hold('default', { signal: hangUp.signal });
        hangUp.abort();
        const exited = once(leaver.child, 'exit');
        await leaver.terminate();

        leaver.finish(connected.key);
        const first = await connected.reply;
        // With no connection left, only the module can keep the process from ending.
        await sleep(500);
        leaver.finish(gone.key);
        await exited;

        expect((await app.pay('default', connected.key)).text).toBe(first.text);
        expect((await app.pay('default', gone.key)).json.pid).toBe(leaver.child.pid);
        expect([connected, gone].map(({ key }) => fleet.charges(key).length)).toEqual([1, 1]);
      });

      test.concurrent('clocks that are hours apart move no lease and no expiry', async () => {
        const slow = await behind.hold('leased');
        expect(gist(await ahead.pay('leased', slow.key))).toBe(IN_PROGRESS);
        behind.finish(slow.key);
        const first = await slow.reply;
        expect(first.json.at).toBeLessThan(Date.now() - HOUR_MS / 2);
        expect((await ahead.pay('leased', slow.key)).text).toBe(first.text);

        const fast = await ahead.hold('leased');
        pauseProcess(ahead.child, store);
        await behind
          .payUntil(UNKNOWN, 'leased', fast.key)
          .finally(() => ahead.child.kill('SIGCONT'));
        expect([slow, fast].map(({ key }) => fleet.charges(key).length)).toEqual([1, 1]);
      });
    });
  });
}
