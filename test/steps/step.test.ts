import { randomBytes } from 'node:crypto';
import { describe, expect, jest, test } from '@jest/globals';
import { HttpException, NotFoundException, Res } from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { defer, of, retry } from 'rxjs';
import { globally } from '../cases/placements.js';
import { racing } from '../support/app-enhancers.js';
import { eventually } from '../support/eventually.js';
import { latch, pausedWork } from '../support/latch.js';
import { startShop } from '../support/shop.js';
import {
  hangUp,
  LEASE_MS,
  RECORD,
  resumable,
  startSteps,
  thrower,
  UNKNOWN,
  type Work,
} from './app.js';

const bug = new Error('A bug.');
const http = (status: number) => new HttpException({ reason: 'no' }, status);

/** Work that throws each error in turn, and then gives how often it was called. */
function flaky(...errors: unknown[]) {
  const work = jest.fn(async (_context?: any) => {
    if (errors.length > 0) throw errors.shift();
    return work.mock.calls.length;
  });
  return work;
}

describe('a step', () => {
  test('gives its result in stored form, the first time as in a later attempt', async () => {
    class Card {
      at = new Date(5);
      @Exclude() number = '4242';
    }
    const { run } = await startSteps();
    const seen: any[] = [];
    const after = flaky(bug);
    const work: Work = async ({ step }) => {
      seen.push(await step('card', () => defer(() => of(1, new Card()))));
      await after();
    };
    await expect(run(work)).rejects.toBe(bug);
    await run(work);
    expect(seen.map((card) => [card instanceof Card, JSON.stringify(card), card.number])).toEqual(
      Array(2).fill([false, '{"at":"1970-01-01T00:00:00.005Z"}', '4242']),
    );
  });

  test('gets the derived key of its name, and no tx without asking', async () => {
    const { run } = await startSteps();
    await run((attempt) =>
      attempt.step('charge', (context) => {
        expect({ ...context }.key).toBe(attempt.deriveKey('charge'));
        expect(() => context.tx).toThrow('`transaction: true` on that step');
      }),
    );
  });

  test('gives its 4xx back as a plain HttpException, and does not run again', async () => {
    const { run } = await startSteps();
    const [charge, after] = [flaky(new NotFoundException('No such card')), flaky(bug)];
    const caught: any[] = [];
    const work: Work = async ({ step }) => {
      await step('charge', charge).catch((error) => caught.push(error));
      return after();
    };
    await run(work).catch(() => run(work));
    expect(caught.map((error) => [error.constructor, error.status, error.message])).toEqual(
      Array(2).fill([HttpException, 404, 'No such card']),
    );
    expect(charge).toHaveBeenCalledTimes(1);
  });

  test.each([408, 425, 429])('that throws a %i passes it on, and is in doubt', async (status) => {
    const { run, inspect } = await startSteps();
    const error = http(status);
    await expect(run(({ step }) => step('charge', thrower(error)))).rejects.toBe(error);
    expect((await inspect()).steps).toMatchObject([{ state: 'in-doubt' }]);
  });

  test.each<[string, object, (context: any) => void]>([
    ['allowRetry()', {}, ({ allowRetry }) => allowRetry()],
    ['the allowRetry option', { allowRetry: (error) => error === bug }, () => undefined],
  ])('runs again after %s, and the steps before it do not', async (_name, call, say) => {
    const { run } = await startSteps();
    const [first, second] = [flaky(), flaky(bug)];
    const work: Work = async ({ step }) => [
      await step('order', first),
      await step('charge', (context) => (say(context), second())),
    ];
    await expect(run(work, call)).rejects.toBe(bug);
    expect(await run(work, call)).toEqual([1, 2]);
  });

  test('in doubt is settled by a 402, but by no other 4xx and no allowRetry()', async () => {
    const { run, inspect } = await startSteps();
    const charge = flaky(bug, bug, http(409), http(402));
    const work: Work = ({ step }) =>
      step('charge', ({ allowRetry }) => (charge.mock.calls.length > 0 && allowRetry(), charge()), {
        onUnknown: 'rerun',
      });
    await expect(run(work)).rejects.toBe(bug);
    await expect(run(work)).rejects.toBe(bug);
    await expect(run(work)).rejects.toMatchObject(UNKNOWN);
    await expect(run(work)).rejects.toMatchObject({ status: 402 });
    expect((await inspect()).state).toBe('finished');
  });

  test.each([
    [undefined, 23 * 3_600_000],
    [5000, 5000],
  ])('with rerunForMs %s reruns for %i ms from its first start', async (rerunForMs, ms) => {
    const { run, backend, inspect } = await startSteps();
    const charge = flaky(bug, bug);
    const work: Work = ({ step }) => step('charge', charge, { onUnknown: 'rerun', rerunForMs });
    await expect(run(work)).rejects.toBe(bug);
    backend.advance(ms - 3000);
    await expect(run(work)).rejects.toBe(bug);
    backend.advance(3010);
    await expect(run(work)).rejects.toMatchObject(UNKNOWN);
    expect([charge.mock.calls.length, (await inspect()).waitsFor]).toEqual([2, 'operator']);
  });

  test('with a lookup runs again only leaseMs after its last throw', async () => {
    const { run, backend } = await startSteps();
    const book = flaky(bug, bug);
    const lookup = jest.fn<() => unknown>(() => null);
    const work: Work = ({ step }) => step('courier', book, { lookup });
    await expect(run(work)).rejects.toBe(bug);
    for (const outcome of [{ message: 'A bug.' }, 3]) {
      backend.advance(LEASE_MS - 5000);
      await expect(run(work)).rejects.toMatchObject(UNKNOWN);
      backend.advance(5010);
      lookup.mockImplementationOnce(thrower(http(404)));
      await expect(run(work)).rejects.toMatchObject(UNKNOWN);
      expect([await run(work).catch((error) => error)]).toMatchObject([outcome]);
    }
  });

  test('with a lookup counts a crash from the end of the lease', async () => {
    const { run, backend } = await startSteps();
    const first = pausedWork();
    void run(({ step }) => step('courier', first.run, { lookup: () => null })).catch(() => 0);
    await first.started;
    const work: Work = ({ step }) => step('courier', () => 'booked', { lookup: () => undefined });
    backend.advance(2 * LEASE_MS - 5000);
    await expect(run(work)).rejects.toMatchObject(UNKNOWN);
    backend.advance(5010);
    expect(await run(work)).toBe('booked');
  });

  test("without options keeps its late result, since no retry takes its owner's place", async () => {
    const { run, backend } = await startSteps();
    const charge = pausedWork();
    const work: Work = ({ step }) => step('charge', () => charge.run().then(() => 'ch_1'));
    const first = run(work);
    await charge.started;
    backend.advance(10 * LEASE_MS);
    await expect(run(work)).rejects.toMatchObject(UNKNOWN);
    charge.end();
    expect([await first, await run(work)]).toEqual(['ch_1', 'ch_1']);
  });

  test.each([bug, http(400)])('that may be skipped gives undefined after %s', async (error) => {
    const { run } = await startSteps();
    const [mail, after] = [flaky(error), flaky(bug)];
    const work: Work = async ({ step }) => [
      await step('receipt', mail, { onUnknown: 'skip' }),
      await step('later', after, { onUnknown: 'rerun' }),
    ];
    expect(await run(work).catch(() => run(work))).toEqual([undefined, 2]);
    expect(mail).toHaveBeenCalledTimes(1);
  });

  test.each<[string, unknown]>([
    ['is not data', { close: () => undefined }],
    ['would exceed maxResponseBytes with the others', 'x'.repeat(600)],
  ])('whose result %s runs once, and stops a later attempt', async (_name, value) => {
    const { run, inspect, service, logged } = await startSteps({
      options: { maxResponseBytes: 1000 },
    });
    const [second, after] = [jest.fn(() => value), flaky(bug)];
    const work: Work = async ({ step }) => {
      await step('first', () => 'x'.repeat(600));
      const given = await step('second', second);
      return [await after(), given === 'typed in'];
    };
    await expect(run(work)).rejects.toBe(bug);
    await expect(run(work)).rejects.toMatchObject(UNKNOWN);
    expect(logged[0]).toMatch('The result of the step "second"');
    const record = await inspect();
    await expect(service.resolve(record, { step: 'second', free: true })).rejects.toThrow(
      'did run',
    );
    await service.resolve(record, { step: 'second', value: 'typed in' });
    expect([await run(work), second.mock.calls.length]).toEqual([[2, true], 1]);
  });

  test.each<[string, Work, RegExp]>([
    ['no name', ({ step }) => step(' ', () => 1), /needs a name/],
    ['no function', ({ step }) => step('a', Promise.resolve() as any), /as a function/],
    [
      'a misspelt option',
      ({ step }) => step('a', () => 1, { rerun: 1 } as any),
      /no option 'rerun'/,
    ],
    ['a name twice', ({ step }) => step('a', () => 1).then(() => step('a', () => 2)), /used twice/],
  ])('with %s says so', async (_name, work, message) => {
    await expect((await startSteps()).run(work)).rejects.toThrow(message);
  });

  test('needs steps: true, and a backend with transactions for one of those', async () => {
    const { run } = await startSteps({ options: { backend: new MemoryBackend() } });
    const work = jest.fn();
    const inTransaction: Work = ({ step }) => step('a', work, { transaction: true });
    await expect(run(inTransaction)).rejects.toThrow('Use PostgresBackend');
    await expect(run(inTransaction, { steps: false })).rejects.toThrow('`steps: true`');
    await expect(run(work, { transaction: true })).rejects.toThrow('both steps and transaction');
    expect(work).not.toHaveBeenCalled();
  });

  test('may be inside another', async () => {
    const { run } = await startSteps();
    const charge = flaky(bug, http(402));
    const work: Work = async ({ step }) => {
      await step('order', () => step('row', () => 1));
      await step('charge', charge, { onUnknown: 'rerun' });
    };
    await expect(run(work)).rejects.toBe(bug);
    await expect(run(work)).rejects.toMatchObject({ status: 402 });
  });

  test('that has failed 5,000 times waits for an operator, who can let it go on', async () => {
    const charge = flaky(...Array(5000).fill(bug));
    const shop = await startShop({
      route: { steps: true },
      ...globally({ intercept: (_, next) => next.handle().pipe(retry(5000)) }),
      handler: ({ attempt }) => attempt.step('charge', charge, { onUnknown: 'rerun' }),
    });
    expect((await shop.pay()).code).toBe('OUTCOME_UNKNOWN');
    const [record] = (await shop.service.listUnknown()).records;
    await shop.service.resolve(record!, { step: 'charge', free: true });
    expect((await shop.pay()).text).toBe('5001');
  });

  test('may be one of 1,000, and no more', async () => {
    const { run, inspect } = await startSteps();
    const work: Work = async ({ step }) => {
      for (let count = 1; ; count++) await step(`item ${count}`, () => count);
    };
    await expect(run(work)).rejects.toThrow("'item 1001' is one more than the 1000");
    expect((await inspect()).steps).toHaveLength(1000);
  });
});

describe('the writes of steps', () => {
  const fourSteps: Work = async ({ step }) => {
    for (const name of ['a', 'b', 'c', 'd']) await step(name, () => name);
  };

  test('are one for each step, one for steps side by side, and none without steps', async () => {
    const { run, backend } = await startSteps();
    const append = jest.spyOn(backend, 'append');
    await run(() => 1, { key: 'plain', steps: false });
    expect(append).toHaveBeenCalledTimes(0);
    await run(fourSteps);
    expect(append).toHaveBeenCalledTimes(4);
    await run(({ step }) => Promise.all(['a', 'b'].map((name) => step(name, () => 1))), { key: 2 });
    expect(append).toHaveBeenCalledTimes(5);
  });

  test('save a result while the work goes on outside any step', async () => {
    const { run, inspect } = await startSteps();
    const after = pausedWork();
    const running = run(({ step }) => step('charge', () => 'ch_1').then(after.run));
    await eventually(async () =>
      expect((await inspect()).steps).toMatchObject([{ value: 'ch_1' }]),
    );
    after.end();
    await running;
  });

  test('outlast a lost answer without a second entry', async () => {
    const { run, backend, inspect } = await startSteps();
    const append = backend.append.bind(backend);
    jest.spyOn(backend, 'append').mockImplementationOnce((...args) => append(...args).then(hangUp));
    await expect(run((attempt) => fourSteps(attempt).then(thrower(bug)))).rejects.toBe(bug);
    expect((await inspect()).steps!.map(({ state }) => state)).toEqual(Array(4).fill('done'));
  });

  test('hold back a result that a retry could skip when its save fails', async () => {
    const { run, backend } = await startSteps();
    jest.spyOn(backend, 'finish').mockImplementationOnce(hangUp).mockImplementationOnce(hangUp);
    const [skipping, rerunning] = (['skip', 'rerun'] as const).map(
      (onUnknown): Work =>
        ({ step }) =>
          step('receipt', () => 'mail_1', { onUnknown }),
    );
    await expect(run(skipping!)).rejects.toMatchObject({ code: 'IDEMPOTENCY_IN_PROGRESS' });
    expect(await run(rerunning!, { key: 'other' })).toBe('mail_1');
  });

  test('give a step back whose start lands after the 503', async () => {
    const { run, backend, inspect } = await startSteps({ options: { storeTimeoutMs: 20 } });
    const [append, outage] = [backend.append.bind(backend), latch()];
    jest
      .spyOn(backend, 'append')
      .mockImplementation((...all) => outage.opened.then(() => append(...all)));
    // Shared backends have a time limit on the last write, too.
    Object.assign(backend, { inProcess: false });
    const charge = flaky();
    const work: Work = ({ step }) => step('charge', charge).catch(() => 'caught');
    await expect(run(work)).rejects.toMatchObject(UNKNOWN);
    outage.open();
    await eventually(async () => expect((await inspect()).state).toBe('unknown'));
    expect([await run(work), charge.mock.calls.length]).toEqual([1, 1]);
  });

  test('keep the lease through steps that never pause', async () => {
    const { run, backend } = await startSteps();
    const [append, renew] = [backend.append.bind(backend), jest.spyOn(backend, 'renew')];
    const slowly = () => new Promise((resolve) => setTimeout(resolve, 10));
    // Every renewal meets a token that has just changed.
    jest.spyOn(backend, 'append').mockImplementation((...all) => append(...all).finally(slowly));
    const work: Work = async ({ step, signal }) => {
      for (let count = 0; renew.mock.calls.length < 4; count++) await step(`${count}`, () => 1);
      return signal.aborted;
    };
    expect(await run(work, { leaseMs: 600 })).toBe(false);
  });

  test.each([true, false])('settle an unconfirmed commit (it happened: %s)', async (happened) => {
    const { run, backend } = await startSteps();
    const transact = backend.transactions.run.bind(backend.transactions);
    jest
      .spyOn(backend.transactions, 'run')
      .mockImplementationOnce((level, body) =>
        transact(level, (open) => (happened ? body(open) : body(open).then(hangUp))).then(hangUp),
      );
    const rows: string[] = [];
    const work: Work = ({ step }) =>
      step('order', ({ tx }) => tx.onCommit(() => rows.push('row')), { transaction: true });
    await expect(run(work)).rejects.toMatchObject({ status: 503 });
    await run(work);
    expect(rows).toEqual(['row']);
  });

  test('are sealed, and without their key nothing runs', async () => {
    const [key, other] = [1, 2].map(() => randomBytes(32).toString('base64'));
    const { run, backend } = await startSteps({ options: { encryptionKeys: [key] } });
    const charge = jest.fn(() => 'secret');
    const work: Work = async ({ step, note }) => {
      await note('secret');
      await step('secret', charge);
      throw new Error('secret');
    };
    await expect(run(work)).rejects.toThrow('secret');
    const lines = (await backend.listLapsed(1)).records[0]!.label.split('\n').slice(2);
    expect(lines.map((line) => Buffer.from(line, 'base64url').includes('secret'))).toEqual(
      Array(4).fill(false),
    );
    const stranger = await startSteps({ options: { backend, encryptionKeys: [other] } });
    await expect(stranger.run(work)).rejects.toMatchObject({
      code: 'IDEMPOTENCY_RECORD_UNREADABLE',
    });
    expect([await stranger.listed(), charge.mock.calls.length]).toMatchObject([[RECORD], 1]);
  });
});

describe('work in steps', () => {
  const route = { steps: true };

  test('frees its key after an error before any step, and keeps it after one', async () => {
    const { run, inspect } = await startSteps();
    await expect(run(thrower(bug))).rejects.toBe(bug);
    expect(await inspect()).toBeUndefined();
    const work: Work = (attempt) => (attempt.allowRetry(), attempt.step('a', () => 1).then(hangUp));
    await expect(run(work)).rejects.toThrow('hung up');
    await expect(run(() => 1, { steps: false, onUnknown: 'rerun' })).rejects.toMatchObject(UNKNOWN);
  });

  test.each([false, true])(
    'takes no other branch for an undo (resumable: %s)',
    async (isResumable) => {
      const { run, inspect } = await startSteps();
      const [order, charge] = [pausedWork(), flaky()];
      const branches: Work = ({ step }) =>
        Promise.all([
          step('stock', thrower(http(422))).finally(() => setImmediate(order.end)),
          step('order', order.run).then(() => step('charge', charge)),
        ]);
      const checkout = resumable(branches);
      const work: Work = isResumable ? (attempt) => checkout.place(attempt) : branches;
      await expect(run(work)).rejects.toMatchObject(UNKNOWN);
      await expect(run(work)).rejects.toMatchObject(UNKNOWN);
      expect([charge.mock.calls.length, (await inspect()).waitsFor]).toEqual([1, 'operator']);
    },
  );

  test('holds back a 4xx that is not saved, since a later attempt could go on', async () => {
    const { run, backend } = await startSteps();
    jest.spyOn(backend, 'finish').mockImplementationOnce(hangUp);
    const work: Work = ({ step }) => step('order', () => 1).then(thrower(http(400)));
    await expect(run(work)).rejects.toMatchObject({ code: 'IDEMPOTENCY_IN_PROGRESS' });
    await eventually(() => expect(run(work)).rejects.toMatchObject({ status: 400 }));
  });

  test('holds back the result of an owner that has lost its record', async () => {
    const { run, backend } = await startSteps();
    const paused = pausedWork();
    const first = run(({ step }) => step('order', () => 1).then(paused.run));
    await paused.started;
    await eventually(() => (backend.advance(LEASE_MS), run(() => 'second')));
    paused.end();
    await expect(first).rejects.toMatchObject({ code: 'IDEMPOTENCY_IN_PROGRESS' });
  });

  test('that is begun by hand keeps its steps through release()', async () => {
    const { service } = await startSteps();
    const begin = async () => ((await service.begin({ ...RECORD, ...route })) as any).attempt;
    const charge = flaky();
    const first = await begin();
    await first.step('charge', charge);
    await service.release(first);
    await expect(first.step('late', charge)).rejects.toThrow('after the end of its call');
    const second = await begin();
    await service.finish(second, await second.step('charge', charge));
    expect(await service.begin({ ...RECORD, ...route })).toEqual({ kind: 'replay', response: 1 });
  });

  test('runs again under retry(), without repeating a step', async () => {
    const [charge, after] = [flaky(), flaky(bug)];
    const shop = await startShop({
      route,
      ...globally({ intercept: (_, next) => next.handle().pipe(retry(1)) }),
      handler: async ({ attempt }) => [await attempt.step('charge', charge), await after()],
    });
    expect(await shop.pay()).toMatchObject({ status: 200, json: [1, 2] });
  });

  test('goes on after a timeout, and the retry gets the real reply', async () => {
    const charge = pausedWork();
    const mail = flaky();
    const shop = await startShop({
      route,
      ...globally(racing(charge.started, thrower(http(400)))),
      handler: async ({ attempt: { step } }) => [
        await step('charge', charge.run),
        await step('mail', mail),
      ],
    });
    expect((await shop.pay()).status).toBe(400);
    charge.end();
    await eventually(async () => expect((await shop.pay()).json).toEqual([null, 1]));
    expect(mail).toHaveBeenCalledTimes(1);
  });

  test('that sends its reply early is not finished by it', async () => {
    const mail = flaky(bug);
    const shop = await startShop({
      route,
      response: Res(),
      async handler({ attempt, response }) {
        response.status(201).send({ charge: await attempt.step('charge', flaky()) });
        await attempt.step('mail', mail, { onUnknown: 'rerun' });
      },
    });
    await eventually(async () => expect(await shop.pay()).toMatchObject({ replayed: true }));
    expect([(await shop.pay()).json, mail.mock.calls.length]).toEqual([{ charge: 1 }, 2]);
  });

  test('whose bug a filter answers with 400 is not final after an effect', async () => {
    const after = flaky(bug);
    const filter = {
      catch: (error, host) =>
        host
          .getArgByIndex(1)
          .status(error.status ?? 400)
          .send(error.response),
    };
    const shop = await startShop({
      route,
      configure: (app) => app.useGlobalFilters(filter),
      handler: async ({ attempt }) => [await attempt.step('charge', flaky()), await after()],
    });
    expect([await shop.pay(), await shop.pay()]).toMatchObject([
      { code: 'OUTCOME_UNKNOWN' },
      { json: [1, 2] },
    ]);
  });

  test('runs without a key where none is required', async () => {
    const shop = await startShop({
      route: { ...route, required: false },
      handler: ({ attempt, run }) => attempt.step('charge', () => ({ run })),
    });
    const pay = async () => (await shop.pay({ key: undefined })).json.run;
    expect([await pay(), await pay()]).toEqual([1, 2]);
  });
});
