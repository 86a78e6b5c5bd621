import { describe, expect, test } from '@jest/globals';
import { ConflictException, UseInterceptors } from '@nestjs/common';
import { IdempotencyStoreUnavailableException, type Attempt } from 'nestjs-idempotency-keys';
import { declined, failing, settled } from '../cases/outcomes.js';
import { globally, listed, PLACEMENTS, RECORD } from '../cases/placements.js';
import { PLATFORMS, startApp } from '../support/app.js';
import {
  failingAfterwards,
  notingFilter,
  queueingFallback,
  racing,
  rejectingAfterwards,
  RETRYING,
} from '../support/app-enhancers.js';
import { describeWith } from '../support/describe-with.js';
import { pausedWork } from '../support/latch.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import { startShop, type ShopSetup } from '../support/shop.js';
import { ledger } from '../transports/ledger.js';

type Step = (attempt: Attempt) => unknown;

const OTHER_AMOUNT = { body: { amount: 99 } };
const hangUp = failing(new Error('The provider hung up.'));
const doom: Step = ({ tx }) => tx.query('SELECT 1 / 0').catch(() => undefined);
const charging =
  (then: Step): Step =>
  (attempt) => (attempt.deriveKey('charge'), then(attempt));

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('a transaction that rolls back', () => {
  test('is unknown after a 2xx that its handler sent early through request.res', async () => {
    const { backend, insert, rows } = await ledger();
    const work = pausedWork();
    const shop = await startShop({
      platform: 'express',
      options: { backend },
      route: { transaction: true },
      async handler({ attempt, request, run }) {
        await insert(attempt, run, { doomed: false });
        request.res.status(201).json({ row: run });
        await work.run();
      },
    });
    await shop.pay();
    work.end();
    expect([(await settled(shop)).code, await rows()]).toEqual(['OUTCOME_UNKNOWN', []]);
  });

  describe.each(PLATFORMS)('on %s', (platform) => {
    /** A shop whose handler writes a row, and then takes the step for its run, if there is one. */
    async function open(steps: Step[], setup: ShopSetup = {}) {
      const { backend, insert, rows } = await ledger();
      const shop = await startShop({
        ...setup,
        platform,
        options: { backend },
        route: { transaction: true },
        handler: async ({ attempt, run }) => {
          await insert(attempt, run, { doomed: false });
          await steps[run - 1]?.(attempt);
          return { row: run };
        },
      });
      return Object.assign(shop, { rows });
    }

    test.each(PLACEMENTS)('keeps the 2xx with which %s answers', async (_name, place) => {
      const fallback = queueingFallback();
      const shop = await open([hangUp], place(fallback));
      expect([await shop.pay(), await shop.pay()]).toMatchObject([
        { status: 200, json: { id: 101 } },
        { status: 200, json: { id: 101 }, replayed: true },
      ]);
      expect([shop.runs, fallback.jobs.length, await shop.rows()]).toEqual([1, 1, []]);
    });

    test("does not free its key after a timeout's 2xx", async () => {
      const work = pausedWork();
      const shop = await open([work.run], globally(racing(work.started, () => 'queued')));
      try {
        expect((await shop.pay({ signal: AbortSignal.timeout(10_000) })).text).toBe('queued');
        expect((await shop.pay()).code).toBe('IN_PROGRESS');
      } finally {
        // An open transaction would keep the pool from closing.
        work.end();
      }
      await settled(shop);
      expect(shop.runs).toBe(1);
    });

    test.each([new Error('No audit log.'), new ConflictException()])(
      'because an interceptor throws %p after the handler runs again',
      async (error) => {
        const shop = await open([], { outer: [UseInterceptors(failingAfterwards(error))] });
        await shop.pay();
        await shop.pay();
        expect([shop.runs, await shop.rows(), await listed(shop)]).toEqual([2, [], []]);
      },
    );

    test('because an interceptor emits a rejected promise leaves no row', async () => {
      const shop = await open([], globally(rejectingAfterwards(new ConflictException())));
      expect([(await shop.pay()).status, (await shop.pay()).status]).toEqual([409, 409]);
      expect([shop.runs, await shop.rows(), await listed(shop)]).toEqual([2, [], []]);
    });

    test.each(['before', 'after'])(
      'writes at most one row in four tries, %s a helper that commits',
      async (when) => {
        const { backend, insertBesideCommit, rows } = await ledger();
        const shop = await startShop({
          platform,
          options: { backend },
          route: { transaction: true },
          handler: ({ attempt, run }) => insertBesideCommit(attempt, run, when),
        });
        for (let tries = 0; tries < 4; tries++)
          expect((await shop.pay()).status).toBeGreaterThanOrEqual(400);
        expect(shop.runs).toBeGreaterThan(0);
        expect((await rows()).length).toBeLessThanOrEqual(1);
      },
    );

    test.each(RETRYING)('writes once under an interceptor that uses %s', async (_way, retrying) => {
      let checks = 0;
      const check = () => checks++ > 0 || hangUp();
      const shop = await open([], globally(retrying(check)));
      await shop.pay();
      const { json } = await shop.pay();
      expect(await shop.rows()).toEqual([json.row]);
    });

    test('without having derived a key leaves no record', async () => {
      const shop = await open([hangUp]);
      await shop.pay();
      expect(await shop.service.inspect(RECORD)).toBeUndefined();
      expect([(await shop.pay(OTHER_AMOUNT)).status, await shop.rows()]).toEqual([200, [2]]);
    });

    test.each<[string, Step, number]>([
      ['an unexpected error is listed', hangUp, 1],
      ['a failed commit is listed', doom, 1],
      ['a 4xx is not listed', failing(declined()), 0],
    ])('after it derived a key keeps its payload, and %s', async (_name, fail, count) => {
      const shop = await open([charging(fail)]);
      await shop.pay();
      expect((await shop.service.inspect(RECORD))?.state).toBe('rolled-back');
      expect(await listed(shop)).toHaveLength(count);
      expect((await shop.pay(OTHER_AMOUNT)).code).toBe('PAYLOAD_MISMATCH');
      expect([await shop.pay(), await shop.pay()]).toMatchObject([
        { json: { row: 2 }, replayed: false },
        { json: { row: 2 }, replayed: true },
      ]);
      expect([await shop.rows(), await listed(shop)]).toEqual([[2], []]);
    });

    test.each<[string, Step]>([
      ['a 4xx', charging(failing(declined()))],
      ['an error before it derives a key', hangUp],
      ['a 4xx before it derives a key', failing(declined())],
    ])('stays listed when its retry ends in %s', async (_name, second) => {
      const shop = await open([charging(hangUp), second]);
      await shop.pay();
      await shop.pay();
      expect(await listed(shop)).toMatchObject([{ ...RECORD, state: 'rolled-back' }]);
      expect((await shop.pay(OTHER_AMOUNT)).code).toBe('PAYLOAD_MISMATCH');
      expect([(await shop.pay()).json, await listed(shop)]).toEqual([{ row: 3 }, []]);
    });

    test('shows an operator its error and derived key, and can be freed', async () => {
      let derived;
      const shop = await open([(attempt) => ((derived = attempt.deriveKey('charge')), hangUp())]);
      await shop.pay();
      const [record] = await listed(shop);
      expect([record.error, record.deriveKey('charge')]).toEqual([
        'The provider hung up.',
        derived,
      ]);
      await shop.service.resolve(record, { free: true });
      expect([await listed(shop), (await shop.pay(OTHER_AMOUNT)).status]).toEqual([[], 200]);
    });

    test.each<[string, Step]>([
      ['a swallowed SQL error', doom],
      [
        'a deferred constraint',
        ({ tx }) =>
          tx.query(`CREATE TEMP TABLE seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
            INSERT INTO seats VALUES (1), (1)`),
      ],
    ])('at its commit, for %s, passes its 503 through exception filters', async (_name, step) => {
      const { caught, configure } = notingFilter();
      const shop = await open([step], { configure });
      expect(await shop.pay()).toMatchObject({
        status: 503,
        code: 'STORE_UNAVAILABLE',
        headers: { 'retry-after': '1' },
      });
      expect(caught).toEqual([expect.any(IdempotencyStoreUnavailableException)]);
      expect([(await shop.pay()).json, await shop.rows()]).toEqual([{ row: 2 }, [2]]);
    });
  });

  test.each<[string, Step, number]>([
    ['an unexpected error is listed', hangUp, 1],
    ['a 4xx is not listed', failing(declined()), 0],
  ])('in the service keeps its payload after a derived key, and %s', async (_name, fail, count) => {
    const { backend } = await ledger();
    const app = await startApp({ options: { backend } });
    const pay = (amount: number, work: Step = () => 'paid') =>
      app.service.run({ scope: 'pay', key: 'k', payload: { amount }, transaction: true }, work);
    await expect(pay(45, charging(fail))).rejects.toThrow();
    expect(await listed(app)).toHaveLength(count);
    await expect(pay(99)).rejects.toMatchObject({ code: 'IDEMPOTENCY_PAYLOAD_MISMATCH' });
    expect([await pay(45), await listed(app)]).toEqual(['paid', []]);
  });
});
