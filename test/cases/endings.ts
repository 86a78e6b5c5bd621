import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import {
  BadRequestException,
  ClassSerializerInterceptor,
  ConflictException,
  HttpException,
  UseFilters,
  UseInterceptors,
  UsePipes,
} from '@nestjs/common';
import { Transform } from 'class-transformer';
import { lastValueFrom, of } from 'rxjs';
import {
  accepting,
  conflictingTable,
  failingAfterwards,
  notingFilter,
  queueingFallback,
  racing,
  rejectingAfterwards,
  RETRYING,
} from '../support/app-enhancers.js';
import { eventually } from '../support/eventually.js';
import { pausingPipe, timeOutOnce } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import type { Call, OpenShop, Shop, ShopSetup } from '../support/shop.js';
import { declined, failing, settled } from './outcomes.js';
import { globally, listed, PLACEMENTS, RECORD } from './placements.js';

const hangUp = failing(new Error('The provider hung up.'));

function refusedConnection({ attempt }: Call) {
  attempt.allowRetry();
  throw new Error('The provider refused the connection.');
}

async function expectUnknown(shop: Shop, runs = 1) {
  expect([(await shop.pay()).code, shop.runs]).toEqual(['OUTCOME_UNKNOWN', runs]);
  expect(await listed(shop)).toMatchObject([{ ...RECORD, state: 'unknown' }]);
}

export function endingCases(open: OpenShop) {
  describe.each(PLACEMENTS)('%s', (_name, place) => {
    test.each<[string, ShopSetup]>([
      ['a failure that the handler calls safe', { handler: refusedConnection }],
      [
        'a failure that the route calls safe',
        { handler: hangUp, route: { allowRetry: () => true } },
      ],
      ['a declined card', { handler: failing(declined()) }],
    ])('that answers 2xx for %s has that answer replayed', async (_cause, setup) => {
      const fallback = queueingFallback();
      const shop = await open({ ...place(fallback), ...setup });
      expect([await shop.pay(), await shop.pay()]).toMatchObject([
        { status: 200, json: { id: 101 }, replayed: false },
        { status: 200, json: { id: 101 }, replayed: true },
      ]);
      expect([shop.runs, fallback.jobs.length]).toEqual([1, 1]);
    });

    test('that answers 2xx for an unexpected failure leaves the outcome unknown', async () => {
      const fallback = queueingFallback();
      const shop = await open({ ...place(fallback), handler: hangUp });
      expect((await shop.pay()).status).toBe(200);
      await expectUnknown(shop);
      expect(fallback.jobs).toHaveLength(1);
    });

    test('that answers 2xx in place of the handler has that answer replayed', async () => {
      let calls = 0;
      const cache = { intercept: (_context, next) => (calls++ ? next.handle() : of('queued')) };
      const shop = await open(place(cache));
      await shop.pay();
      expect([await shop.pay(), shop.runs]).toMatchObject([{ replayed: true, text: 'queued' }, 0]);
    });

    test.each<[string, number, (response: any) => unknown]>([
      ['a 429', 429, failing(new HttpException('Slow down', 429))],
      ['an unexpected error', 500, hangUp],
      ['a redirect', 303, (response) => (response.status(303).header('location', '/in'), of(''))],
    ])('that answers with %s before the handler frees the key', async (_what, status, answer) => {
      let calls = 0;
      const gate = {
        intercept: (context, next) =>
          calls++ ? next.handle() : answer(context.switchToHttp().getResponse()),
      };
      const shop = await open(place(gate));
      expect((await shop.pay()).status).toBe(status);
      expect(await shop.pay({ body: { amount: 99 } })).toMatchObject({ json: { charge: 1 } });
    });

    test.each([
      ['an error', new Error('COMMIT failed.'), { status: 500 }],
      ['a 4xx', new BadRequestException('COMMIT failed.'), { code: 'OUTCOME_UNKNOWN' }],
    ])('that throws %s after the handler leaves the outcome unknown', async (_, error, first) => {
      const shop = await open(place(failingAfterwards(error)));
      expect(await shop.pay()).toMatchObject(first);
      await expectUnknown(shop);
      expect(await listed(shop)).toMatchObject([{ error: 'COMMIT failed.' }]);
    });

    test('that emits a rejected promise after the handler leaves the outcome unknown', async () => {
      const shop = await open(place(rejectingAfterwards(new ConflictException())));
      expect((await shop.pay()).code).toBe('OUTCOME_UNKNOWN');
      await expectUnknown(shop);
    });

    test('that leaves the handler to the background has its answer replayed, and one run', async () => {
      const json = { accepted: true };
      const shop = await open(place(accepting(json)));
      expect(await shop.pay()).toMatchObject({ json, replayed: false });
      await eventually(() => expect(shop.runs).toBe(1));
      expect([await settled(shop), shop.runs, shop.logged]).toMatchObject([
        { json, replayed: true },
        1,
        [],
      ]);
    });

    test('that sets a 408 and gives a value after the handler does not have that replayed', async () => {
      const tooLate = {
        intercept: async (context, next) => {
          await lastValueFrom(next.handle());
          context.switchToHttp().getResponse().status(408);
          return of('too slow');
        },
      };
      const shop = await open(place(tooLate));
      expect((await shop.pay()).status).toBe(408);
      expect([(await shop.pay()).code, shop.runs]).toEqual(['RESPONSE_NOT_KEPT', 1]);
    });

    describe.each(RETRYING)('that repeats a failed commit with %s', (_way, retrying) => {
      test('is not handed the value of the work that was rolled back', async () => {
        const table = conflictingTable();
        const shop = await open({
          ...place(retrying(table.commit)),
          handler: ({ run }) => (table.write(run), { row: run }),
        });
        expect((await shop.pay()).status).toBeGreaterThanOrEqual(400);
        await expectUnknown(shop);
        expect(table.rows).toEqual([]);
      });

      test('runs a handler again that allows it', async () => {
        const table = conflictingTable();
        const shop = await open({
          ...place(retrying(table.commit)),
          handler: ({ run, attempt }) => (attempt.allowRetry(), table.write(run), { row: run }),
        });
        expect([await shop.pay(), await shop.pay()]).toMatchObject([
          { status: 200, json: { row: 2 } },
          { replayed: true, json: { row: 2 } },
        ]);
        expect(table.rows).toEqual([2]);
      });
    });

    test.each([
      [400, failing(new BadRequestException('Too slow'))],
      [200, () => 'try later'],
    ])('that times out with Promise.race and a %i keeps the key', async (status, answer) => {
      const work = pausedWork();
      const shop = await open({ ...place(racing(work.started, answer)), handler: work.run });
      expect((await shop.pay()).status).toBe(status);
      expect((await shop.pay()).code).toBe('IN_PROGRESS');
      work.end();
      expect([(await settled(shop)).code, shop.runs]).toEqual(['RESPONSE_NOT_KEPT', 1]);
    });
  });

  test.each([200, 202, 400, 408, 429, 500, 503])(
    'a %i from a timeout in middleware is not taken for the reply of the handler',
    async (status) => {
      const work = pausedWork();
      const shop = await open({ handler: work.run, configure: timeOutOnce(work, status) });
      expect((await shop.pay()).status).toBe(status);
      expect((await shop.pay()).code).toBe('IN_PROGRESS');
      work.end();
      const { status: retried, code } = await settled(shop);
      expect([retried, code, shop.runs]).toEqual([410, 'RESPONSE_NOT_KEPT', 1]);
    },
  );

  test("a timeout's 400 does not hide that the handler then failed", async () => {
    const work = pausedWork();
    const shop = await open({
      ...globally(racing(work.started, failing(new BadRequestException()))),
      handler: () => work.run().then(hangUp),
    });
    await shop.pay();
    work.end();
    await settled(shop);
    await expectUnknown(shop);
  });

  test("a timeout's 2xx keeps the key although the handler then fails safely", async () => {
    const work = pausedWork();
    const shop = await open({
      ...globally(racing(work.started, () => 'queued')),
      handler: (call) => work.run().then(() => refusedConnection(call)),
    });
    expect((await shop.pay()).text).toBe('queued');
    work.end();
    await settled(shop);
    expect(shop.runs).toBe(1);
  });

  test.each<[string, () => unknown, object, number]>([
    [
      'an error, the handler never starts',
      failing(new BadRequestException()),
      { json: { charge: 1 } },
      0,
    ],
    [
      'a 2xx, that is replayed and the handler runs once',
      () => 'queued',
      { replayed: true, text: 'queued' },
      1,
    ],
  ])(
    'after Promise.race has answered during a pipe with %s',
    async (_name, answer, retry, lateRuns) => {
      const pipe = pausedWork();
      const shop = await open({
        ...globally(racing(pipe.started, answer)),
        outer: [pausingPipe(pipe)],
      });
      await shop.pay();
      pipe.end();
      await nextTurn();
      expect(shop.runs).toBe(lateRuns);
      expect([await settled(shop), shop.runs]).toMatchObject([retry, 1]);
    },
  );

  describe('an exception filter that answers every error with 200', () => {
    const envelope = UseFilters({
      catch: (_error, host) => void host.switchToHttp().getResponse().status(200).send('sorry'),
    });

    test('has its answer to a safe failure replayed', async () => {
      const shop = await open({ outer: [envelope], handler: refusedConnection });
      await shop.pay();
      expect([await shop.pay(), shop.runs]).toMatchObject([{ replayed: true, text: 'sorry' }, 1]);
    });

    test('leaves an unexpected failure unknown', async () => {
      const shop = await open({ outer: [envelope], handler: hangUp });
      await shop.pay();
      expect([(await shop.pay()).replayed, shop.runs]).toEqual([false, 1]);
      expect(await listed(shop)).toMatchObject([RECORD]);
    });
  });

  class Receipt {
    @Transform(() => {
      throw new BadRequestException('No such currency.');
    })
    total = 45;
  }

  test.each<[string, ShopSetup]>([
    ['JSON.stringify()', { handler: () => ({ id: 1n }) }],
    [
      'ClassSerializerInterceptor',
      { handler: () => new Receipt(), outer: [UseInterceptors(ClassSerializerInterceptor)] },
    ],
  ])('a result on which %s fails leaves the outcome unknown', async (_name, setup) => {
    const shop = await open(setup);
    expect((await shop.pay()).status).toBeGreaterThanOrEqual(400);
    await expectUnknown(shop);
  });

  test.each([400, 200])(
    'a result that is not JSON leaves the outcome unknown although a filter answers %i',
    async (status) => {
      const catchAll = UseFilters({
        catch: (_error, host) =>
          void host.switchToHttp().getResponse().status(status).send('sorry'),
      });
      const shop = await open({ outer: [catchAll], handler: () => ({ id: 1n }) });
      await shop.pay();
      expect([(await shop.pay()).replayed, shop.runs]).toEqual([false, 1]);
      expect(await listed(shop)).toMatchObject([{ ...RECORD, state: 'unknown' }]);
    },
  );

  describe('an attempt that takes over an unknown record', () => {
    const route = { onUnknown: 'rerun' } as const;
    const secondly = (second: (call: Call) => unknown) => (call: Call) =>
      [hangUp, second, () => 'paid'][call.run - 1]!(call);

    async function expectStillUnknown(shop: Shop) {
      expect(await listed(shop)).toMatchObject([RECORD]);
      expect([await shop.pay(), await shop.pay()]).toMatchObject([
        { text: 'paid', replayed: false },
        { text: 'paid', replayed: true },
      ]);
      expect(await listed(shop)).toEqual([]);
    }

    test.each([
      ['a 400', new HttpException('No such card.', 400)],
      ['a 402', new HttpException('Declined.', 402)],
      ['a 429', new HttpException('Slow down.', 429)],
      ['an unexpected error', new Error('Still down.')],
    ])('and throws %s leaves it unknown, for a third to finish', async (_name, error) => {
      const { caught, configure } = notingFilter();
      const shop = await open({ route, configure, handler: secondly(failing(error)) });
      await shop.pay();
      expect(await shop.pay()).toMatchObject({ status: 409, code: 'OUTCOME_UNKNOWN' });
      expect(caught.at(-1).cause).toBe(error);
      expect(await listed(shop)).toMatchObject([{ error: error.message }]);
      await expectStillUnknown(shop);
    });

    test('and fails safely leaves it unknown', async () => {
      const shop = await open({ route, handler: secondly(refusedConnection) });
      await shop.pay();
      expect((await shop.pay()).code).toBe('OUTCOME_UNKNOWN');
      await expectStillUnknown(shop);
    });

    test('and has its 4xx turned into a 2xx leaves it unknown', async () => {
      const handler = secondly(failing(declined()));
      const shop = await open({ ...globally(queueingFallback()), route, handler });
      await shop.pay();
      await shop.pay();
      await expectStillUnknown(shop);
    });

    test.each<[string, (check: () => void) => MethodDecorator]>([
      [
        'a pipe',
        (check) =>
          UsePipes({ transform: (value, { type }) => (type === 'body' && check(), value) }),
      ],
      [
        'an interceptor',
        (check) => UseInterceptors({ intercept: (_context, next) => (check(), next.handle()) }),
      ],
    ])('and is rejected by %s leaves it unknown', async (_name, checking) => {
      let checks = 0;
      const check = () => {
        if (++checks === 2) throw new BadRequestException('The coupon has been used.');
      };
      const shop = await open({
        route,
        outer: [checking(check)],
        handler: ({ run }) => (run === 1 ? hangUp() : 'paid'),
      });
      await shop.pay();
      expect((await shop.pay()).code).toBe('OUTCOME_UNKNOWN');
      await expectStillUnknown(shop);
    });
  });

  test('a record that is resolved, or finished by a later attempt, lives for a whole ttlMs', async () => {
    const ttlMs = 2000;
    const shop = await open({
      options: { ttlMs, onUnknown: 'rerun' },
      handler: ({ run }) => (run <= 2 ? hangUp() : `run ${run}`),
    });
    const call = { scope: 'payout', key: 'p1' };
    await Promise.allSettled([shop.pay(), shop.pay({ key: 'k2' }), shop.service.run(call, hangUp)]);
    const firstTtlOver = sleep(ttlMs + 50);

    await sleep(ttlMs * 0.7);
    await shop.service.resolve((await shop.service.inspect(RECORD))!, {
      status: 201,
      body: 'paid',
    });
    await shop.service.resolve((await shop.service.inspect(call))!, { value: 'paid' });
    await shop.pay({ key: 'k2' });

    await firstTtlOver;
    expect(
      await Promise.all([shop.pay(), shop.pay({ key: 'k2' }), shop.service.run(call, () => 'new')]),
    ).toMatchObject([{ replayed: true, text: 'paid' }, { replayed: true, text: 'run 3' }, 'paid']);
  });
}
