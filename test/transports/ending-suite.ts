import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { BadRequestException, HttpException } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, APP_PIPE } from '@nestjs/core';
import type { Attempt } from 'nestjs-idempotency-keys';
import { of } from 'rxjs';
import {
  accepting,
  conflictingTable,
  failingAfterwards,
  queueingFallback,
  racing,
  RETRYING,
} from '../support/app-enhancers.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import { answeringFilter, PLACEMENTS } from './enhancing.js';
import { ledger } from './ledger.js';
import { globally, ORDER, recordOn, shopOn } from './payments.js';
import type { Wire } from './wires.js';

const QUEUED = { value: { id: 101 } };
const hangUp = () => Promise.reject(new Error('The provider hung up.'));
const listed = async ({ service }) => (await service.listUnknown()).records;

const settled = ({ pay }) =>
  eventually(async () => {
    const reply = await pay(ORDER);
    expect(reply.code).not.toBe('IN_PROGRESS');
    return reply;
  });

export function endingSuite(wire: Wire) {
  const shop = shopOn(wire);
  const record = recordOn(wire);
  const decline = () => Promise.reject(wire.decline());

  async function expectUnknown(app) {
    expect([(await app.pay(ORDER)).code, app.runs()]).toEqual(['OUTCOME_UNKNOWN', 1]);
    expect(await listed(app)).toMatchObject([{ ...record, state: 'unknown' }]);
  }

  describe.each(PLACEMENTS)('%s', (_name, place) => {
    it.each([
      ['a safe failure', (attempt: Attempt) => (attempt.allowRetry(), hangUp())],
      ['a declined card', decline],
    ])('that answers for %s has its answer replayed', async (_cause, work) => {
      const { pay, runs } = await shop(work, place(queueingFallback()));
      expect([await pay(ORDER), await pay(ORDER), runs()]).toEqual([QUEUED, QUEUED, 1]);
    });

    it('that answers for an unexpected failure leaves the outcome unknown', async () => {
      const app = await shop(hangUp, place(queueingFallback()));
      expect(await app.pay(ORDER)).toEqual(QUEUED);
      await expectUnknown(app);
    });

    it.each([
      ['has its answer replayed', () => of({ id: 101 }), QUEUED],
      ['frees the key if it throws', decline, { value: { id: 1 } }],
    ])('that acts in place of the handler %s', async (_result, answer, retry) => {
      let calls = 0;
      const gate = { intercept: (_context, next) => (calls++ ? next.handle() : answer()) };
      const { pay } = await shop(undefined, place(gate));
      await pay(ORDER);
      expect(await pay(ORDER)).toEqual(retry);
    });

    it.each([
      ['an error', () => new Error('COMMIT failed.')],
      ['a 4xx', () => new BadRequestException('COMMIT failed.')],
      ["the transport's error", () => wire.decline()],
    ])('that throws %s after the handler leaves the outcome unknown', async (_what, error) => {
      const app = await shop(undefined, place(failingAfterwards(error())));
      expect((await app.pay(ORDER)).error).toBeDefined();
      await expectUnknown(app);
      expect(await listed(app)).toMatchObject([{ error: error().message }]);
    });

    it('that leaves the handler to the background has its answer replayed, and one run', async () => {
      const app = await shop(undefined, place(accepting(QUEUED.value)));
      expect(await app.pay(ORDER)).toEqual(QUEUED);
      await eventually(() => expect(app.runs()).toBe(1));
      expect([await settled(app), app.runs()]).toEqual([QUEUED, 1]);
    });

    describe.each(RETRYING)('that repeats a failed commit with %s', (_way, retrying) => {
      it('is not handed the value of the work that was rolled back', async () => {
        const { write, commit, rows } = conflictingTable();
        const app = await shop((_, id) => (write(id), { id }), place(retrying(commit)));
        expect((await app.pay(ORDER)).error).toBeDefined();
        await expectUnknown(app);
        expect(rows).toEqual([]);
      });

      it('runs a handler again that allows it', async () => {
        const { write, commit, rows } = conflictingTable();
        const { pay } = await shop(
          (attempt, id) => (attempt.allowRetry(), write(id), { id }),
          place(retrying(commit)),
        );
        const second = { value: { id: 2 } };
        expect([await pay(ORDER), await pay(ORDER), rows]).toEqual([second, second, [2]]);
      });
    });

    it.each([
      ['an error', decline],
      ['a value', () => ({ id: 101 })],
    ])('that times out with Promise.race and %s keeps the key', async (_what, answer) => {
      const work = pausedWork();
      const app = await shop(
        () => work.run().then(() => ({ id: 1 })),
        place(racing(work.started, answer)),
      );
      await app.pay(ORDER);
      expect((await app.pay(ORDER)).code).toBe('IN_PROGRESS');
      work.end();
      expect([(await settled(app)).code, app.runs()]).toEqual(['RESPONSE_NOT_KEPT', 1]);
    });
  });

  it.each([
    ['an error, the handler never starts', decline, { value: { id: 1 } }, 0],
    ['a value, that is replayed and the handler runs once', () => ({ id: 101 }), QUEUED, 1],
  ])(
    'after Promise.race has answered during a pipe with %s',
    async (_name, answer, retry, lateRuns) => {
      const pipe = pausedWork();
      const app = await shop(undefined, {
        ...globally(APP_PIPE, { transform: (value) => pipe.run().then(() => value) }),
        inner: [racing(pipe.started, answer)],
      });
      await app.pay(ORDER);
      pipe.end();
      await nextTurn();
      expect(app.runs()).toBe(lateRuns);
      expect([await settled(app), app.runs()]).toEqual([retry, 1]);
    },
  );

  describe('an attempt that takes over an unknown record', () => {
    const route = { onUnknown: 'rerun' } as const;

    async function expectStillUnknown(app) {
      await app.pay(ORDER);
      expect((await app.pay(ORDER)).code).toBe('OUTCOME_UNKNOWN');
      expect(await listed(app)).toMatchObject([record]);
      expect(await app.pay(ORDER)).toEqual({ value: { at: 'last' } });
      expect(await listed(app)).toEqual([]);
    }

    it.each([
      ['a 400', () => Promise.reject(new BadRequestException())],
      ['a 429', () => Promise.reject(new HttpException('Slow down.', 429))],
      ["the transport's error", decline],
      ['an unexpected error', hangUp],
    ])('and throws %s leaves it unknown, for a third to finish', async (_name, second) => {
      const tries = [hangUp, second, () => ({ at: 'last' })];
      await expectStillUnknown(await shop((_, run) => tries[run - 1]!(), { route }));
    });

    it('and is rejected by a pipe leaves it unknown', async () => {
      let checks = 0;
      const transform = (value) => (++checks === 2 ? decline() : value);
      await expectStillUnknown(
        await shop((_, run) => (run === 1 ? hangUp() : { at: 'last' }), {
          ...globally(APP_PIPE, { transform }),
          route,
        }),
      );
    });
  });

  it('keeps a record that is resolved for a whole ttlMs from then', async () => {
    const ttlMs = 2000;
    const app = await shop(hangUp, { route: { ttlMs } });
    await app.pay(ORDER);
    const firstTtlOver = sleep(ttlMs + 50);
    await sleep(ttlMs * 0.7);
    await app.service.resolve((await listed(app))[0], { value: { id: 9 } });
    await firstTtlOver;
    expect([await app.pay(ORDER), app.runs()]).toEqual([{ value: { id: 9 } }, 1]);
  });

  it("gives the listeners of a lost lease their own call's context", async () => {
    const storage = new AsyncLocalStorage<string>();
    const keys = ['a', 'b'];
    const enter = () => (storage.enterWith(keys.shift()!), true);
    const heard: string[] = [];
    const hear = (key: string) => heard.push(`${key} in ${storage.getStore()}`);
    const work = pausedWork();
    const { pay, service } = await shop(
      ({ key, signal }) => {
        signal.addEventListener('abort', () => hear(key));
        return work.run().then(() => ({ id: 1 }));
      },
      { ...globally(APP_GUARD, { canActivate: enter }), route: { leaseMs: 300, maxRunMs: 1 } },
    );
    service.on('leaseLost', ({ key }) => hear(key));
    const first = pay({ idempotencyKey: 'a' });
    await work.started;
    const second = pay({ idempotencyKey: 'b' });
    await eventually(() => expect(heard).toHaveLength(4));
    work.end();
    await Promise.all([first, second]);
    expect(heard.toSorted()).toEqual(['a in a', 'a in a', 'b in b', 'b in b']);
  });

  describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('in a transaction', () => {
    /** A shop whose handler writes a row, and then does `first` on its first run. */
    async function shopWithLedger(first: (attempt: Attempt) => unknown, setup = {}) {
      const { backend, insert, rows } = await ledger();
      const app = await shop(
        async (attempt, id) => {
          await insert(attempt, id, { doomed: false });
          if (id === 1) await first(attempt);
          return { id };
        },
        { ...setup, route: { transaction: true }, options: { backend } },
      );
      return { ...app, rows };
    }

    it("replays a fallback's answer, and keeps none of the handler's writes", async () => {
      const app = await shopWithLedger(hangUp, globally(APP_INTERCEPTOR, queueingFallback()));
      expect([await app.pay(ORDER), await app.pay(ORDER)]).toEqual([QUEUED, QUEUED]);
      expect([app.runs(), await app.rows()]).toEqual([1, []]);
    });

    it('rolls back when an interceptor throws after the handler', async () => {
      const app = await shopWithLedger(() => undefined, {
        inner: [failingAfterwards(wire.decline())],
      });
      await app.pay(ORDER);
      await app.pay(ORDER);
      expect([app.runs(), await app.rows(), await listed(app)]).toEqual([2, [], []]);
    });

    it.each([
      ['lists it after an unexpected error', hangUp, 1],
      ["does not list it after the transport's error", decline, 0],
    ])('keeps a rollback that had derived a key, and %s', async (_name, fail, count) => {
      const app = await shopWithLedger((attempt) => (attempt.deriveKey('charge'), fail()));
      await app.pay(ORDER);
      expect((await app.service.inspect(record))?.state).toBe('rolled-back');
      expect(await listed(app)).toHaveLength(count);
      expect((await app.pay({ ...ORDER, amount: 99 })).code).toBe('PAYLOAD_MISMATCH');
      expect(await app.pay(ORDER)).toEqual({ value: { id: 2 } });
      expect([await app.rows(), await listed(app)]).toEqual([[2], []]);
    });

    it.each(['before', 'after'])(
      'writes at most one row in four tries, %s a helper that commits',
      async (when) => {
        const { backend, insertBesideCommit, rows } = await ledger();
        const { pay, runs } = await shop((attempt, id) => insertBesideCommit(attempt, id, when), {
          route: { transaction: true },
          options: { backend },
        });
        for (let tries = 0; tries < 4; tries++) expect((await pay(ORDER)).error).toBeDefined();
        expect(runs()).toBeGreaterThan(0);
        expect((await rows()).length).toBeLessThanOrEqual(1);
      },
    );

    it('passes a commit that failed through exception filters', async () => {
      const { caught, providers } = answeringFilter();
      const doom = ({ tx }: Attempt) => tx.query('SELECT 1 / 0').catch(() => undefined);
      const app = await shopWithLedger(doom, { providers });
      expect([await app.pay(ORDER), caught.length]).toEqual([{ value: { at: 'filter' } }, 1]);
      expect([await app.pay(ORDER), await app.rows()]).toEqual([{ value: { id: 2 } }, [2]]);
    });
  });
}
