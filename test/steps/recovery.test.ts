import { describe, expect, jest, test } from '@jest/globals';
import { HttpException, Inject, Injectable, Module, Scope, UsePipes } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { Resumable, type Attempt } from 'nestjs-idempotency-keys';
import { TestBackend } from 'nestjs-idempotency-keys/testing';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { latch, pausedWork } from '../support/latch.js';
import { startShop } from '../support/shop.js';
import { hangUp, LEASE_MS, RECORD, resumable, startSteps, UNKNOWN, type Work } from './app.js';

const INTERVAL_MS = 5;
const providing = (useValue: object) => ({ providers: [{ provide: 'CHECKOUT', useValue }] });
const interrupted: Work = ({ step }) => step('order', () => 1).then(hangUp);

/** Leaves records whose method has done one step, as a replica with a bug would. */
async function leave(keys: (string | number)[], work = interrupted, call = {}) {
  const app = await startSteps();
  const checkout = resumable(work);
  for (const key of keys) {
    await app.run((attempt) => checkout.place(attempt, key), { key, ...call }).catch(() => 0);
  }
  return app;
}

function startReplica(backend: TestBackend, work: Work, recoveryIntervalMs = INTERVAL_MS) {
  return startSteps({ options: { backend, recoveryIntervalMs }, ...providing(resumable(work)) });
}

/** Resolves once the replicas on the backend have listed lapsed records a few more times. */
async function afterLooks(backend: TestBackend) {
  const list = jest.spyOn(backend, 'listLapsed');
  const before = list.mock.calls.length;
  await eventually(() => expect(list.mock.calls.length).toBeGreaterThan(before + 3));
}

const range = (length: number, prefix = '') => Array.from({ length }, (_, at) => `${prefix}${at}`);

describe('a resumable method', () => {
  test('always gets its first arguments, in stored form, around the attempt', async () => {
    const seen: unknown[] = [];
    class Checkout {
      @Resumable('checkout')
      async place(at: Date, attempt: Attempt, price: number) {
        seen.push([at, price]);
        await attempt.step('order', () => 1);
        if (seen.length < 3) throw new Error('A bug.');
      }
    }
    const { run, service, app } = await startSteps({ providers: [Checkout] });
    for (const price of [45, 99]) {
      await run((attempt) => app.get(Checkout).place(new Date(price), attempt, price)).catch(
        () => 0,
      );
    }
    const { resumable: saved } = (await service.inspect(RECORD))!;
    expect(saved).toEqual({ name: 'checkout', args: [new Date(45), 45] });
    await service.resume(RECORD);
    expect(seen).toEqual(Array(3).fill([new Date(45), 45]));
  });

  test.each<[string, (place: Work) => Work, RegExp]>([
    ['after a step', (place) => (it) => it.step('a', () => 1).then(() => place(it)), /at most one/],
    [
      'before a step',
      (place) => async (it) => (await place(it), it.step('a', () => 1)),
      /at most one/,
    ],
    ['twice', (place) => async (it) => (await place(it), place(it)), /at most one/],
    ['without the attempt', (place) => () => place({} as any), /pass fakeAttempt\(\)/],
    ['with a function', (place) => (it) => place(it, () => 1), /stores its arguments/],
    ['with too much', (place) => (it) => place(it, 'x'.repeat(200)), /exceeds maxResponseBytes/],
  ])('that is called %s says so', async (_name, misuse, message) => {
    const { run } = await startSteps({ options: { maxResponseBytes: 100 } });
    const checkout = resumable(() => 1);
    await expect(run(misuse(checkout.place.bind(checkout)))).rejects.toThrow(message);
  });

  test('fails the start-up with a name that is taken, or without a singleton', async () => {
    @Injectable()
    class OfRequest {
      constructor(@Inject(REQUEST) readonly request) {}
      @Resumable('a') place() {}
    }
    @Injectable({ scope: Scope.TRANSIENT })
    class Transient {
      @Resumable('a') place() {}
    }
    const twins = ['A', 'B'].map((provide) => ({ provide, useValue: resumable(() => 1) }));
    await expect(startApp({ providers: twins })).rejects.toThrow(
      "both have @Resumable('checkout')",
    );
    await expect(startApp({ providers: [OfRequest] })).rejects.toThrow(
      'OfRequest has @Resumable()',
    );
    await expect(startApp({ providers: [Transient] })).rejects.toThrow(
      'Transient has @Resumable()',
    );
    await startApp({ providers: [twins[0]!, { provide: 'C', useExisting: 'A' }] });
  });

  describe('that the background has finished', () => {
    async function finishedShop(end: () => unknown, setup = {}) {
      let calls = 0;
      const checkout = resumable(async (attempt) => {
        await attempt.step('order', () => 1);
        return calls++ === 0 ? hangUp() : end();
      });
      const backend = new TestBackend();
      const shop = await startShop({
        options: { backend, recoveryIntervalMs: INTERVAL_MS },
        route: { steps: true, ttlMs: 60_000 },
        handler: async ({ attempt, run }) => ({ run, order: await checkout.place(attempt) }),
        ...providing(checkout),
        ...setup,
      });
      await shop.pay();
      const state = async () =>
        (await shop.service.inspect({ kind: 'http', scope: '', key: 'k1' }))?.state;
      await eventually(async () => expect(await state()).toBe('finished'));
      return Object.assign(shop, { backend, state, calls: () => calls });
    }

    test('gives all retries one answer, which the handler makes from its result', async () => {
      const shop = await finishedShop(() => 'o1');
      const answers = await Promise.all(range(5).map(() => shop.pay()));
      const last = await shop.pay();
      expect([last.replayed, last.json.order, shop.calls()]).toEqual([true, 'o1', 2]);
      for (const { text, code } of answers)
        expect([last.text, 'IN_PROGRESS']).toContain(code ?? text);
    });

    test('throws its final 4xx again', async () => {
      const shop = await finishedShop(() => Promise.reject(new HttpException('Too late', 410)));
      expect([await shop.pay(), await shop.pay(), shop.calls()]).toMatchObject([
        { status: 410, json: { message: 'Too late' }, replayed: true },
        { status: 410, replayed: true },
        2,
      ]);
    });

    test('gives 410 to a retry that fails before it, and keeps the record', async () => {
      let isStrict = false;
      const transform = (value) => (isStrict ? Promise.reject(new HttpException('', 400)) : value);
      const shop = await finishedShop(() => 'o1', { outer: [UsePipes({ transform })] });
      isStrict = true;
      expect((await shop.pay()).code).toBe('RESPONSE_NOT_KEPT');
      isStrict = false;
      expect((await shop.pay()).json.order).toBe('o1');
    });

    test("lives for the route's ttlMs", async () => {
      const shop = await finishedShop(() => 'o1');
      shop.backend.advance(50_000);
      expect(await shop.state()).toBe('finished');
      shop.backend.advance(10_000);
      expect(await shop.state()).toBeUndefined();
    });
  });

  test('holds the record open although the handler does not wait for it', async () => {
    const { run } = await startSteps();
    const [between, ship] = [pausedWork(), jest.fn()];
    const checkout = resumable(async ({ step }) => {
      await step('charge', () => 1);
      await between.run();
      await step('ship', ship);
    });
    const running = run((it) => (void checkout.place(it), between.started.then(() => 'accepted')));
    void between.started.then(() => setImmediate(() => setImmediate(between.end)));
    expect([await running, ship.mock.calls.length]).toEqual(['accepted', 1]);
  });

  test.each([
    ['a success', () => 'pending'],
    ['a 4xx', () => Promise.reject(new HttpException('Bad', 400))],
  ])('whose unexpected error the handler turns into %s is still resumed', async (_name, handle) => {
    const { run, listed } = await startSteps();
    const checkout = resumable(interrupted);
    await expect(run((it) => (checkout.place(it) as any).catch(handle))).rejects.toMatchObject(
      UNKNOWN,
    );
    expect(await listed()).toMatchObject([{ waitsFor: 'recovery' }]);
  });

  test("keeps its result when a filter answers the handler's bug with a 4xx", async () => {
    const checkout = resumable(({ step }) => step('order', () => 'o1'));
    const filter = {
      catch: (error, host) =>
        host
          .getArgByIndex(1)
          .status(error.status ?? 404)
          .send(error.response),
    };
    const shop = await startShop({
      route: { steps: true },
      configure: (app) => app.useGlobalFilters(filter),
      handler: async ({ attempt, run }) => [
        await checkout.place(attempt),
        run > 2 || (await hangUp()),
      ],
    });
    expect([await shop.pay(), await shop.pay(), await shop.pay()]).toMatchObject([
      { code: 'OUTCOME_UNKNOWN' },
      { code: 'OUTCOME_UNKNOWN' },
      { json: ['o1', true] },
    ]);
  });

  test("is resumed under its route's allowRetry", async () => {
    const charge = jest.fn(async () => charge.mock.calls.length > 3 || hangUp());
    const checkout = resumable(({ step }) => step('charge', charge));
    const shop = await startShop({
      options: { recoveryIntervalMs: INTERVAL_MS },
      route: { steps: true, allowRetry: (error: any) => error.message.includes('hung up') },
      handler: ({ attempt }) => checkout.place(attempt),
      ...providing(checkout),
    });
    await shop.pay();
    const record = { kind: 'http', scope: '', key: 'k1' } as const;
    await eventually(async () =>
      expect((await shop.service.inspect(record))!.state).toBe('finished'),
    );
  });

  test('that has returned finishes its record although the handler then fails', async () => {
    const { run, listed } = await startSteps();
    const method = jest.fn<Work>(({ step }) => step('order', () => 'o1'));
    const checkout = resumable(method);
    await expect(run(async (it) => (await checkout.place(it), hangUp()))).rejects.toThrow(
      'hung up',
    );
    expect(await listed()).toEqual([]);
    expect([await run((it) => checkout.place(it)), method.mock.calls.length]).toEqual(['o1', 1]);
  });
});

describe('the background', () => {
  test('takes nothing over in an app without a resumable method', async () => {
    const { backend, inspect } = await leave([RECORD.key]);
    const takeOver = jest.spyOn(backend, 'takeOver');
    await startSteps({ options: { backend, recoveryIntervalMs: 1 } });
    await afterLooks(backend);
    expect([(await inspect()).waitsFor, takeOver.mock.calls]).toEqual(['recovery', []]);
  });

  test('gives each record to one of many replicas, and each replica ten at a time', async () => {
    const { backend, listed } = await leave(range(100));
    const gate = latch();
    const running: [number, string][] = [];
    for (const replica of [0, 1, 2]) {
      await startReplica(backend, (_, key) => (running.push([replica, key]), gate.opened));
    }
    await eventually(() => expect(running).toHaveLength(30));
    expect([0, 1, 2].map((id) => running.filter(([replica]) => replica === id).length)).toEqual([
      10, 10, 10,
    ]);
    gate.open();
    await eventually(async () => expect([await listed(), running.length]).toEqual([[], 100]));
    expect(new Set(running.map(([, key]) => key)).size).toBe(100);
  });

  test('passes over a bounded number of records in a look, and gets to the last', async () => {
    const { backend, inspect } = await leave(range(2500), ({ step }) => step('charge', hangUp));
    const last = await startSteps({ options: { backend } });
    await last.run((it) => resumable(interrupted).place(it)).catch(() => 0);
    const listLapsed = backend.listLapsed.bind(backend);
    // The pages of one look follow each other within one turn.
    let [inThisTurn, most] = [0, 0];
    jest.spyOn(backend, 'listLapsed').mockImplementation(async (...args) => {
      const page = await listLapsed(...args);
      most = Math.max(most, (inThisTurn += page.records.length));
      process.nextTick(() => (inThisTurn = 0));
      return page;
    });
    const method = jest.fn();
    await startReplica(backend, method);
    await eventually(async () => expect((await inspect()).state).toBe('finished'));
    expect([most, method.mock.calls.length]).toEqual([1000, 1]);
  });

  test('backs off from a record that always fails, and serves the others', async () => {
    const { backend, listed } = await leave([...range(20, 'bad'), 'good']);
    const calls: string[] = [];
    // The records age only by hand, so that the waits are exact.
    let now = Math.ceil(performance.now());
    Object.assign(backend, { now: () => now });
    await startReplica(backend, (_, key) => (calls.push(key), key === 'good' || hangUp()), 50);
    const tries = () => calls.filter((key) => key === 'bad0').length;
    await eventually(async () => expect([(await listed()).length, tries()]).toEqual([20, 1]));
    for (const [waitMs, count] of [
      [100, 2],
      [200, 3],
      [400, 4],
    ]) {
      now += waitMs! - 1;
      await afterLooks(backend);
      expect(tries()).toBe(count! - 1);
      now += 60_000;
      await eventually(() => expect(tries()).toBe(count));
    }
  });

  test('gives the place of hung work to other records', async () => {
    const { backend, inspect } = await leave([...range(10), 'k'], interrupted, {
      leaseMs: 60,
      maxRunMs: 1,
    });
    const end = latch();
    await startReplica(backend, (_, key) => key === 'k' || end.opened);
    await eventually(async () => expect((await inspect()).state).toBe('finished'));
    end.open();
  });

  test('leaves a record past its ttlMs, or of an unknown method, to resume()', async () => {
    const { backend, listed, service } = await leave(['k'], interrupted, { ttlMs: 60_000 });
    await expect(service.resume(RECORD)).rejects.toThrow(
      "no provider of this app has @Resumable('checkout')",
    );
    backend.advance(60_000);
    const ages: number[] = [];
    const replica = await startReplica(backend, ({ ageMs }) => ages.push(ageMs));
    await afterLooks(backend);
    expect([await listed(), ages]).toMatchObject([[{ waitsFor: 'retry' }], []]);
    await replica.service.resume(RECORD);
    expect([await listed(), ages[0]! >= 60_000]).toEqual([[], true]);
  });

  test('frees, and never lists, a record whose owner died before its first step', async () => {
    const { backend, run, listed, inspect } = await startSteps();
    const [before, charge] = [pausedWork(), jest.fn()];
    const first = run(({ step }) => before.run().then(() => step('charge', charge)));
    await before.started;
    backend.advance(LEASE_MS);
    expect(await listed()).toEqual([]);
    await startReplica(backend, interrupted);
    await eventually(async () => expect(await inspect()).toBeUndefined());
    before.end();
    await expect(first).rejects.toMatchObject({ code: 'IDEMPOTENCY_IN_PROGRESS' });
    expect(charge).not.toHaveBeenCalled();
  });

  test('tells of an interruption and its end, and calls only a dead end unknown', async () => {
    const checkout = resumable((attempt, key) =>
      key === 'stuck' ? attempt.step('charge', hangUp) : attempt.recovering || interrupted(attempt),
    );
    const { run, service } = await startSteps(providing(checkout));
    const events: string[] = [];
    service.on('*', ({ key, type, reason }) =>
      events.push(`${key} ${type} ${reason ?? ''}`.trim()),
    );
    for (const key of ['k', 'stuck'])
      await run((it) => checkout.place(it, key), { key }).catch(() => 0);
    await service.resume(RECORD);
    await expect(service.resume({ ...RECORD, key: 'stuck' })).rejects.toMatchObject(UNKNOWN);
    expect(events.slice(0, 4)).toEqual([
      'k interrupted The provider hung up.',
      'stuck unknown The provider hung up.',
      'k resumed',
      'k ran',
    ]);
  });

  test('is awaited at shutdown, before its provider or what that imports is destroyed', async () => {
    const { backend, inspect } = await leave(['k']);
    const [work, order] = [pausedWork(), [] as string[]];
    @Module({})
    class Database {
      onModuleDestroy = () => order.push('database');
    }
    class Checkout {
      @Resumable('checkout')
      place() {
        return work.run().then(() => order.push('work'));
      }
      onModuleDestroy = () => order.push('provider');
    }
    @Module({ imports: [Database], providers: [Checkout] })
    class Shop {}
    const { app } = await startSteps({
      options: { backend, recoveryIntervalMs: 1 },
      imports: [Shop],
    });
    await work.started;
    const closed = app.close();
    setImmediate(work.end);
    await closed;
    expect([order, (await inspect()).state]).toEqual([
      ['work', 'provider', 'database'],
      'finished',
    ]);
  });
});
