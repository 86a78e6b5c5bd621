import { describe, expect, test } from '@jest/globals';
import { RequestTimeoutException, Res, UseInterceptors } from '@nestjs/common';
import { concatMap, defer, from, map, of, raceWith, retry, switchMap, throwError } from 'rxjs';
import { pausingPipe, piping, timeoutOn, timeOutOnce } from '../support/interceptors.js';
import { latch, pausedWork } from '../support/latch.js';
import type { Call, OpenShop } from '../support/shop.js';
import { expectNoLateStart } from './late-start.js';
import { declined, failing, settled } from './outcomes.js';

export function timeoutCases(open: OpenShop) {
  describe.each(['inner', 'outer'])('with an %s timeout', (side) => {
    test.each<[string, (call: Call) => unknown, Record<string, unknown>]>([
      ['succeeds', () => 'charged', { status: 410 }],
      ['declines', failing(declined()), { status: 410 }],
      ['fails', failing(new Error()), { code: 'OUTCOME_UNKNOWN' }],
    ])(
      'the 408 is not saved, and the key stays taken when the handler then %s',
      async (_name, late, expected) => {
        const work = pausedWork();
        const shop = await open({
          [side]: [timeoutOn(work.started)],
          handler: (call) => work.run().then(() => late(call)),
        });
        expect((await shop.pay()).status).toBe(408);
        expect((await shop.pay()).code).toBe('IN_PROGRESS');
        work.end();
        expect(await settled(shop)).toMatchObject(expected);
        expect(shop.runs).toBe(1);
      },
    );

    test("a fallback value is not saved as the handler's result", async () => {
      const work = pausedWork();
      const fallback = timeoutOn(work.started, () => of('try later'));
      const shop = await open({ [side]: [fallback], handler: work.run });
      expect((await shop.pay()).text).toBe('try later');
      work.end();
      expect((await settled(shop)).status).toBe(410);
    });

    test('a handler whose pipe outlasts it never starts, and the key is free', async () => {
      const pipe = pausedWork();
      const slowPipe = pausingPipe(pipe);
      const shop = await open({ [side]: [timeoutOn(pipe.started), slowPipe] });
      expect((await shop.pay()).status).toBe(408);
      pipe.end();
      expect(await shop.pay()).toMatchObject({ replayed: false, json: { charge: 1 } });
      expect(shop.runs).toBe(1);
    });
  });

  test('a duplicate that times out while it waits does not run later', async () => {
    const work = pausedWork();
    const shop = await open({
      route: { waitMs: 20_000, allowRetry: () => true },
      configure: (app) =>
        app.use((request, response, next) => {
          if (request.headers['x-hurry']) setTimeout(() => response.writeHead(500).end(), 30);
          next();
        }),
      handler: () => work.run().then(failing(new Error())),
    });
    let released = 0;
    const bothReleased = latch();
    shop.service.on('released', () => ++released === 2 && bothReleased.open());
    const first = shop.pay();
    await work.started;
    expect((await shop.pay({ headers: { 'x-hurry': '1' } })).status).toBe(500);
    work.end();
    await Promise.all([first, bothReleased.opened]);
    expect(shop.runs).toBe(1);
  });

  test("a handler does not start while an outer interceptor holds a timeout's fallback", async () => {
    const [pipe, audit] = [pausedWork(), pausedWork()];
    const shop = await open({
      outer: [
        UseInterceptors(piping(concatMap((value) => audit.run().then(() => value)))),
        timeoutOn(pipe.started, () => of('try later')),
        pausingPipe(pipe),
      ],
    });
    const first = shop.pay();
    await audit.started;
    pipe.end();
    await new Promise(setImmediate);
    audit.end();
    expect([(await first).text, shop.runs]).toEqual(['try later', 0]);
    expect([await shop.pay(), shop.runs]).toMatchObject([{ replayed: true, text: 'try later' }, 0]);
  });

  test('the reply that a retry() gets after a timeout is kept', async () => {
    const work = pausedWork();
    let tries = 0;
    const late = from(work.started).pipe(switchMap(() => throwError(() => new Error('Timeout'))));
    const loseFirstTry = (handled) =>
      defer(() =>
        tries++ === 0 ? handled.pipe(raceWith(late)) : (setImmediate(work.end), handled),
      );
    const shop = await open({
      outer: [UseInterceptors(piping(retry(1)), piping(loseFirstTry))],
      route: { allowRetry: () => true },
      handler: () => work.run().then(() => 'paid'),
    });
    expect([await shop.pay(), await shop.pay(), shop.runs]).toMatchObject([
      { text: 'paid', replayed: false },
      { text: 'paid', replayed: true },
      1,
    ]);
  });

  test("a second entry after a timeout does not make its fallback the work's reply", async () => {
    const work = pausedWork();
    let enterAgain;
    const hedging = {
      intercept: (_context, next) => (
        (enterAgain = () => next.handle().subscribe()),
        next.handle()
      ),
    };
    const slowly = concatMap(async (value) => {
      if (value !== 'queued') return value;
      await new Promise(setImmediate);
      enterAgain();
      await new Promise(setImmediate);
      return value;
    });
    const shop = await open({
      outer: [UseInterceptors(piping(slowly)), timeoutOn(work.started, () => of('queued'))],
      inner: [UseInterceptors(hedging)],
      handler: work.run,
    });
    expect((await shop.pay()).text).toBe('queued');
    work.end();
    expect([(await settled(shop)).code, shop.runs]).toEqual(['RESPONSE_NOT_KEPT', 1]);
  });

  test.each(['outer', 'inner'] as const)(
    'a handler does not start while the fallback of an %s timeout is on its way',
    (side) => expectNoLateStart(open, side),
  );

  test('an interceptor that reads into the value does not disturb a replay', async () => {
    const shop = await open({
      outer: [UseInterceptors(piping(retry(1)), piping(map(({ charge }) => ({ id: charge }))))],
    });
    await shop.pay();
    expect([await shop.pay(), shop.runs]).toMatchObject([{ replayed: true, json: { id: 1 } }, 1]);
  });

  test("a handler's own 408 is its result", async () => {
    const shop = await open({
      response: Res({ passthrough: true }),
      handler: ({ response }) => (response.status(408), 'slow bank'),
    });
    await shop.pay();
    expect(await shop.pay()).toMatchObject({ status: 408, text: 'slow bank', replayed: true });
  });

  test('so is one that it throws', async () => {
    const shop = await open({ handler: failing(new RequestTimeoutException()) });
    await shop.pay();
    expect(await shop.pay()).toMatchObject({ status: 408, replayed: true });
  });

  test.each([
    ['returns its reply', {}],
    [
      'sends its own',
      { response: Res(), handler: ({ response, run }) => void response.send({ charge: run }) },
    ],
  ])(
    'a handler that %s does not start after middleware has answered during its pipe',
    async (_name, way) => {
      const pipe = pausedWork();
      const shop = await open({
        ...way,
        outer: [pausingPipe(pipe)],
        configure: timeOutOnce(pipe),
      });
      expect((await shop.pay()).status).toBe(503);
      pipe.end();
      expect([await shop.pay(), shop.runs]).toMatchObject([{ json: { charge: 1 } }, 1]);
    },
  );
}
