import { once } from 'node:events';
import { describe, expect, jest, test } from '@jest/globals';
import { RequestTimeoutException } from '@nestjs/common';
import { from, race } from 'rxjs';
import { PLATFORMS } from '../../../support/app.js';
import { describeWith } from '../../../support/describe-with.js';
import { eventually } from '../../../support/eventually.js';
import { latch, pausedWork } from '../../../support/latch.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { ownAdapter } from './libraries.js';
import { MODES, useWorkshop, type Setup, type Visit } from '../../sql/workshop.js';
import { describeLimits, overrun, ROLLED_BACK } from '../../sql/limits.js';
import { database } from './database.js';

describeWith(POSTGRES, INSTALL_POSTGRES)('the transaction', () => {
  const workshop = useWorkshop(database);
  const sessions = (where: string) =>
    workshop.server.query(
      `SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND ${where}`,
    );
  const sleepers = () => workshop.server.query(database.sleepers);

  /** An app whose only slot is taken until `free()`. */
  async function openBusy(setup: Setup) {
    const app = await workshop.open(setup);
    const blocker = pausedWork();
    const blocking = app.run(blocker.run, { key: `${workshop.key}-blocker` });
    await blocker.started;
    app.runs.length = 0;
    const asks = jest.spyOn(app.backend.transactions, 'run');
    return {
      ...app,
      free: () => (blocker.end(), blocking),
      hasQueued: (count: number) => eventually(() => expect(asks).toHaveBeenCalledTimes(count)),
      recordOf: (key: string) =>
        workshop.server.query(
          `SELECT FROM idempotency_keys WHERE position('"${key}"' IN label) > 0`,
        ),
    };
  }

  describeLimits(workshop);

  describe.each(MODES)('of %s', (mode) => {
    test('has its query cancelled where the backend cannot see the client', async () => {
      const library = async () => ownAdapter(workshop.server.url, false);
      const { run } = await workshop.open({ library, mode });
      const answer = await overrun(
        (options) => run(({ execute }) => execute('SELECT pg_sleep(600)'), options),
        () => eventually(async () => expect(await sleepers()).toHaveLength(1)),
      );
      expect([answer, await sleepers()]).toMatchObject([ROLLED_BACK, []]);
      await run();
    });

    test('gives its slot back if a forgotten query holds up the rollback', async () => {
      const { run } = await workshop.open({ library: 'Kysely', mode, storeTimeoutMs: 1500 });
      const work = async ({ execute }: Visit) => {
        execute('SELECT pg_sleep(600)').catch(String);
        await eventually(async () => expect(await sleepers()).toHaveLength(1));
        throw new Error('Out of stock.');
      };
      await expect(run(work)).rejects.toThrow('Out of stock.');
      await eventually(async () => expect(await sleepers()).toEqual([]));
      await eventually(() => run());
    });

    test('leaves a pool of ten working after nine have hung, on the real clock', async () => {
      const { run } = await workshop.open({ mode, pool: { max: 10 } });
      const hang = () => new Promise(() => undefined);
      const hung = Array.from({ length: 9 }, (_, index) =>
        run(hang, { key: `${workshop.key}-${index}`, maxRunMs: 500 }).catch((error) => error),
      );
      expect(await Promise.all(hung)).toMatchObject(hung.map(() => ROLLED_BACK));
      await run();
    });

    test('is not ended early by a maxRunMs that is too long for a timer', async () => {
      const { run } = await workshop.open({ mode });
      await run(({ execute }) => execute('SELECT pg_sleep(0.05)').then(() => 1), {
        maxRunMs: 2 ** 40,
      });
    });

    test('is refused at once, with its key freed, when 1,000 wait already', async () => {
      const { run, runs, free, hasQueued, recordOf } = await openBusy({ mode });
      const queued = Array.from({ length: 1000 }, (_, index) =>
        run(() => index, { key: `${workshop.key}-${index}` }),
      );
      try {
        await hasQueued(1000);
        await expect(run()).rejects.toMatchObject({
          status: 503,
          cause: { message: expect.stringContaining('1000 transactions are waiting') },
        });
        expect([runs, await recordOf(workshop.key)]).toEqual([[], []]);
      } finally {
        await free();
      }
      expect(await Promise.all(queued)).toEqual(queued.map((_, index) => index));
      await run();
    });

    describe.each(PLATFORMS)('on %s', (platform) => {
      test('never begins for a caller who hangs up in the queue', async () => {
        const { key } = workshop;
        const { post, runs, free, hasQueued, recordOf } = await openBusy({ mode, platform });
        const client = new AbortController();
        const left = post(key, undefined, client.signal).catch(String);
        await hasQueued(1);
        const next = post(`${key}-next`);
        try {
          await hasQueued(2);
          expect(await recordOf(key)).toHaveLength(1);
          client.abort();
          await left;
          await eventually(async () => expect(await recordOf(key)).toEqual([]), 10_000);
        } finally {
          await free();
        }
        expect([(await next).status, runs]).toEqual([201, [`${key}-next`]]);
        expect([await post(key), await workshop.rows()]).toMatchObject([{ replayed: false }, 1]);
      });

      test('never begins for a caller whom a timeout answers in the queue', async () => {
        const deadline = latch();
        const giveUp = from(
          deadline.opened.then(() => Promise.reject(new RequestTimeoutException())),
        );
        const interceptors = [{ intercept: (_context, next) => race(next.handle(), giveUp) }];
        const app = await openBusy({ mode, platform, interceptors });
        const answer = app.post(workshop.key);
        await app.hasQueued(1);
        const [, , limit] = jest.mocked(app.backend.transactions.run).mock.calls[0]!;
        deadline.open();
        try {
          expect((await answer).status).toBe(408);
          await eventually(
            async () => expect(await app.recordOf(workshop.key)).toEqual([]),
            10_000,
          );
        } finally {
          await app.free();
        }
        expect([app.runs, limit?.signal.aborted]).toEqual([[], true]);
      });

      test('commits for a caller who hangs up once it has begun', async () => {
        const { key } = workshop;
        const { post, runs, responseTo } = await workshop.open({ mode, platform });
        const [paused, client] = [pausedWork(), new AbortController()];
        const first = post(key, ({ insert }) => paused.run().then(insert), client.signal);
        await paused.started;
        const closed = once(responseTo(key), 'close');
        client.abort();
        await Promise.allSettled([first, closed]);
        paused.end();
        await eventually(async () => expect((await post(key)).replayed).toBe(true));
        expect([runs, await workshop.rows()]).toEqual([[key], 1]);
      });
    });
  });

  describe('of a step that waits for its slot', () => {
    test('still runs for a caller who has hung up after an earlier step', async () => {
      const { key } = workshop;
      const before = ({ step }) => step('reserve', () => 1);
      const app = await openBusy({ mode: 'a step', before });
      const client = new AbortController();
      const left = app.post(key, undefined, client.signal);
      await app.hasQueued(1);
      const closed = once(app.responseTo(key), 'close');
      client.abort();
      await Promise.allSettled([left, closed]);
      await app.free();
      await eventually(async () => expect(await workshop.rows()).toBe(1));
    });

    test('still runs after an interceptor has accepted the call', async () => {
      const { key } = workshop;
      const accepted = latch<string>();
      const intercept = (_context, next) => race(next.handle(), from(accepted.opened));
      const app = await openBusy({ mode: 'a step', interceptors: [{ intercept }] });
      const answer = app.post(key);
      await app.hasQueued(1);
      const closed = once(app.responseTo(key), 'close');
      accepted.open('accepted');
      expect((await answer).text).toBe('accepted');
      await closed;
      await app.free();
      await eventually(async () => expect(await workshop.rows()).toBe(1));
    });
  });

  test('of a process that has stopped is ended by the server', async () => {
    const { backend, run } = await workshop.open({ mode: 'a handler', storeTimeoutMs: 1500 });
    const transact = backend.transactions.run.bind(backend.transactions);
    const asks = jest.spyOn(backend.transactions, 'run');
    // The limit reaches the server, and no timer of this process acts on it.
    asks.mockImplementationOnce((level, body, limit) =>
      transact(level, body, { ...limit!, withinMs: 1 }),
    );
    const paused = pausedWork();
    const answer = run(paused.run).catch((error) => error);
    await paused.started;
    try {
      await eventually(async () => expect(await sessions('backend_xid IS NOT NULL')).toEqual([]));
    } finally {
      paused.end();
    }
    expect(await answer).toMatchObject({ status: 503 });
    expect(asks.mock.calls[0]![2]!.withinMs).toBeGreaterThan(3_500_000);
  });

  test('that hangs keeps its record only if it has derived a key, and derives none later', async () => {
    const { run, service } = await workshop.open({ mode: 'a handler' });
    for (const derives of [false, true]) {
      const paused = pausedWork();
      let attempt;
      const work = (visit: Visit) => {
        ({ attempt } = visit);
        if (derives) attempt.deriveKey('charge');
        return paused.run();
      };
      await overrun(
        (options) => run(work, options),
        () => paused.started,
      );
      const record = await service.inspect({ scope: 'orders', key: workshop.key });
      expect(record?.state).toBe(derives ? 'rolled-back' : undefined);
      expect(() => attempt.deriveKey('charge')).toThrow('maxRunMs');
    }
  });
});
