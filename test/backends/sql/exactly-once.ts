import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { describe, expect, jest, test } from '@jest/globals';
import { HttpException, RequestTimeoutException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { from, race } from 'rxjs';
import { eventually } from '../../support/eventually.js';
import { latch, pausedWork } from '../../support/latch.js';
import { startProxy } from '../../support/tcp-proxy.js';
import { ENTRIES, openShop, type Shop, type ShopSetup, type Visit } from './shop.js';
import type { Workshop } from './workshop.js';

export const UNAVAILABLE = { status: 503, code: 'STORE_UNAVAILABLE' };
export const SERIALIZABLE = { isolation: 'serializable' } as const;
const IN_PROGRESS = { status: 409, code: 'IN_PROGRESS' };
const LAPSING = { stalls: true, options: { leaseMs: 100 } };

export function shopsIn(workshop: Workshop) {
  const { database } = workshop;

  async function rowsOf(key: string) {
    const rows = await workshop.server.query(`SELECT id FROM orders WHERE orders.key = '${key}'`);
    return rows.map((row) => row.id);
  }

  return {
    rowsOf,
    /** The way in matters only to a library that follows the async context. */
    entriesOf: (library: string): readonly ShopSetup['entry'][] =>
      library === database.libraries[0] || library.includes('cls') ? ENTRIES : ['express'],

    async open(setup: Pick<ShopSetup, 'library' | 'entry'> & Partial<ShopSetup>) {
      const shop = await openShop({ database, url: workshop.server.url, ...setup });
      workshop.afterTest(() => shop.close());
      return shop;
    },

    listedKeys: async (shop: Shop) =>
      (await shop.service.listUnknown()).records.map((record) => record.key),

    /** Retries until answered. There must be one row, which that reply and the next describe. */
    expectOneOrder: async (shop: Shop, key = workshop.key) => {
      const reply = await eventually(async () => {
        const answer = await shop.order(key);
        expect(answer.status).toBe(201);
        return answer;
      });
      expect(await rowsOf(key)).toEqual([reply.id]);
      expect(await shop.order(key)).toEqual(reply);
    },
  };
}

export function describeExactlyOnce(workshop: Workshop) {
  const { database } = workshop;
  const shops = shopsIn(workshop);
  const { rowsOf, listedKeys, expectOneOrder } = shops;

  describe.each(database.libraries)('of a step, on %s', (name) => {
    async function open() {
      const { library, backend, close } = await database.open(workshop.server.url, {
        library: name,
        size: 10,
      });
      const imports = [IdempotencyModule.forRoot({ backend })];
      const app = await NestFactory.createApplicationContext(
        { module: class Root {}, imports },
        { logger: false },
      );
      workshop.afterTest(() => app.close().then(close));
      const run = (work) =>
        app.get(IdempotencyService).run({ scope: 'steps', key: workshop.key, steps: true }, work);
      return { library, run };
    }

    test.each([true, SERIALIZABLE])(
      'rolls back on a throw, and commits once (%j)',
      async (transaction) => {
        const { library, run } = await open();
        let attempts = 0;
        const work = async ({ step }) => {
          attempts++;
          const insert = async ({ tx }) => {
            const id = await library.insert(tx, workshop.key);
            return attempts > 1 ? id : Promise.reject(new Error('In the step.'));
          };
          const id = await step('order', insert, { transaction });
          return attempts > 2 ? id : Promise.reject(new Error('After the step.'));
        };
        await expect(run(work)).rejects.toThrow('In the step.');
        await expect(run(work)).rejects.toThrow('After the step.');
        expect([await run(work)]).toEqual(await rowsOf(workshop.key));
      },
    );

    test('commits at most one row if the step sends COMMIT itself', async () => {
      const { library, run } = await open();
      const escape = async ({ tx }) => {
        await library.insert(tx, workshop.key);
        await library.execute(tx, 'COMMIT').catch(() => undefined);
        await library.insert(tx, workshop.key);
      };
      for (const _ of [1, 2, 3]) {
        await expect(
          run(({ step }) => step('order', escape, { transaction: true })),
        ).rejects.toThrow();
      }
      expect((await rowsOf(workshop.key)).length).toBeLessThanOrEqual(1);
    });
  });

  describe.each(database.libraries)('of %s', (library) => {
    const openAt = (entry: ShopSetup['entry'], setup?: Partial<ShopSetup>) =>
      shops.open({ library, entry, ...setup });

    async function proxied() {
      const proxy = await startProxy(workshop.server.port);
      workshop.afterTest(() => proxy.close());
      return {
        proxy,
        url: workshop.server.url.replace(`:${workshop.server.port}`, `:${proxy.port}`),
      };
    }

    test('leaves exactly one row when its process is killed at any point', async () => {
      const script = fileURLToPath(new URL('doomed-process.ts', import.meta.url));
      const entries = shops.entriesOf(library);
      const child = fork(script, [database.module, workshop.server.url, library, ...entries], {
        execArgv: ['--import', 'tsx/esm'],
        env: { ...process.env, TSX_TSCONFIG_PATH: 'test/tsconfig.json' },
      });
      workshop.afterTest(() => child.kill('SIGKILL'));
      const [stalled] = await once(child, 'message');
      child.kill('SIGKILL');
      await once(child, 'exit');

      expect(stalled).toHaveLength(4 * entries.length);
      for (const entry of entries) {
        const shop = await openAt(entry);
        for (const each of stalled.filter((order) => order.entry === entry)) {
          if (each.point !== 'after the commit') {
            await eventually(async () => expect(await listedKeys(shop)).toContain(each.key));
          }
          await expectOneOrder(shop, each.key);
          expect(await listedKeys(shop)).not.toContain(each.key);
          expect(shop.runsOf(each.key)).toBe(each.point === 'after the commit' ? 0 : 1);
        }
      }
    });

    describe.each(shops.entriesOf(library))('through %s', (entry) => {
      const open = (setup?: Partial<ShopSetup>) => openAt(entry, setup);

      test.each([
        [new Error('Out of stock.'), 500],
        [new HttpException('Declined.', 402), 402],
      ])('is rolled back by %p, and the retry runs', async (error, status) => {
        const shop = await open();
        const work = ({ insert }: Visit) => insert().then(() => Promise.reject(error));
        expect(await shop.order(workshop.key, { work })).toMatchObject({ status });
        expect(await rowsOf(workshop.key)).toEqual([]);
        expect(await shop.order(workshop.key)).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
        expect(shop.runsOf(workshop.key)).toBe(2);
      });

      test('leaves no row in four tries if a helper with its own BEGIN gets attempt.tx', async () => {
        const shop = await open();
        const work = async ({ insert, execute }: Visit) => {
          await execute('BEGIN');
          await insert();
          await execute('COMMIT').catch(() => execute('ROLLBACK').catch(String));
          return insert();
        };
        for (let tries = 0; tries < 4; tries++) {
          expect((await shop.order(workshop.key, { work })).status).toBeGreaterThanOrEqual(500);
        }
        expect(shop.runsOf(workshop.key)).toBe(4);
        expect(await rowsOf(workshop.key)).toEqual([]);
      });

      test.each([
        [new Error('Out of stock.'), true],
        [new HttpException('Declined.', 402), false],
      ])('keeps its record when %p follows a derived key', async (error, isListed) => {
        const shop = await open();
        const work = async ({ attempt, insert }: Visit) => {
          attempt.deriveKey('charge');
          await insert();
          throw error;
        };
        await shop.order(workshop.key, { work });
        expect((await listedKeys(shop)).includes(workshop.key)).toBe(isListed);
        const retry = ({ attempt, insert }: Visit) => (attempt.recovering ? insert() : undefined);
        expect(
          await shop.order(workshop.key, { work: async (visit) => retry(visit) }),
        ).toMatchObject({
          status: 201,
        });
        await expectOneOrder(shop);
        expect(await listedKeys(shop)).not.toContain(workshop.key);
      });

      test('commits at SERIALIZABLE after its lease was renewed several times', async () => {
        const shop = await open({ transaction: SERIALIZABLE, options: { leaseMs: 60 } });
        const work = async ({ insert }: Visit) => {
          const id = await insert();
          const renew = jest.spyOn(shop.backend, 'renew');
          await eventually(() => expect(renew.mock.calls.length).toBeGreaterThan(3));
          return id;
        };
        expect(await shop.order(workshop.key, { work })).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
        expect(shop.runsOf(workshop.key)).toBe(1);
      });

      test('serves 100 keys on 2 connections, and refuses duplicates before any commit', async () => {
        const shop = await open({ poolSize: 2, options: { storeTimeoutMs: 30_000 } });
        const first = pausedWork();
        const keys = Array.from({ length: 100 }, (_, index) => `${workshop.key}-${index}`);
        const asks = jest.spyOn(shop.backend.transactions, 'run');
        const replies = [shop.order(keys[0]!, { beforeCommit: first.run })];
        await first.started;
        replies.push(...keys.slice(1).map((each) => shop.order(each)));
        await eventually(() => expect(asks).toHaveBeenCalledTimes(100));

        const duplicates = await Promise.all(keys.map((each) => shop.order(each)));
        first.end();
        expect(duplicates).toMatchObject(keys.map(() => IN_PROGRESS));
        const ids = (await Promise.all(replies)).map(({ id }) => id);
        const rows = await workshop.server.query(
          `SELECT * FROM orders WHERE orders.key LIKE '${workshop.key}-%'`,
        );
        expect(new Set(rows.map((row) => ({ ...row })))).toEqual(
          new Set(keys.map((each, i) => ({ id: ids[i], key: each }))),
        );
      });

      test('answers 503 when the answer to COMMIT is lost, and the retry gets the reply', async () => {
        const { proxy, url } = await proxied();
        const shop = await open({ url });
        // Not the query of MySQL's counter, which comes first under Prisma.
        const isCommit = (sent) => /(?<!Com_)commit/i.test(String(sent));
        const beforeCommit = () => void proxy.dropAnswer(isCommit);
        expect(await shop.order(workshop.key, { beforeCommit })).toMatchObject(UNAVAILABLE);
        await expectOneOrder(shop);
        expect(shop.runsOf(workshop.key)).toBe(1);
      });

      test('answers 503 when COMMIT itself is lost, and the retry runs', async () => {
        const { proxy, url } = await proxied();
        const shop = await open({ url });
        expect(await shop.order(workshop.key, { beforeCommit: proxy.cut })).toMatchObject(
          UNAVAILABLE,
        );
        await expectOneOrder(shop);
        expect(shop.runsOf(workshop.key)).toBe(2);
      });

      test('is rolled back when its owner wakes after a takeover', async () => {
        const [lapsing, shop] = [await open(LAPSING), await open()];
        const paused = pausedWork();
        const late = lapsing.order(workshop.key, {
          work: ({ insert }) => insert().then(paused.run),
        });
        await paused.started;
        await expectOneOrder(shop);
        paused.end();
        expect(await late).toMatchObject(UNAVAILABLE);
        await expectOneOrder(lapsing);
      });
    });

    test('is ended by the server when its owner stalls between save and COMMIT', async () => {
      const options = { ...LAPSING.options, storeTimeoutMs: 1000 };
      const [lapsing, shop] = [
        await openAt('run()', { ...LAPSING, options }),
        await openAt('run()'),
      ];
      const paused = pausedWork();
      const late = lapsing.order(workshop.key, { beforeCommit: paused.run });
      await paused.started;
      await expectOneOrder(shop);
      paused.end();
      expect(await late).toMatchObject(UNAVAILABLE);
      await expectOneOrder(lapsing);
    });

    test('at SERIALIZABLE does not conflict with those of other keys', async () => {
      const options = { storeTimeoutMs: 30_000 };
      const shop = await openAt('run()', { transaction: SERIALIZABLE, options });
      // Each saves before the next and commits after it, the order in which PostgreSQL is strictest.
      const statuses: number[] = [];
      const nest = async (depth: number) => {
        const beforeCommit = () => depth < 4 && nest(depth + 1);
        statuses.push((await shop.order(workshop.key + depth, { beforeCommit })).status);
      };
      await nest(1);
      expect(statuses).toEqual([201, 201, 201, 201]);
    });

    test.each(['COMMIT', 'ROLLBACK'])('saves nothing if the work sends %s itself', async (sql) => {
      const shop = await openAt('run()');
      const work = ({ insert, execute }: Visit) => insert().then(() => execute(sql).catch(String));
      expect(await shop.order(workshop.key, { work })).toMatchObject(UNAVAILABLE);
      expect(await rowsOf(workshop.key)).toEqual([]);
      await expectOneOrder(shop);
    });

    test('refuses attempt.tx once it has ended', async () => {
      const shop = await openAt('run()');
      let tx;
      await shop.order(workshop.key, {
        work: ({ attempt, insert }) => ((tx = attempt.tx), insert()),
      });
      const late = async () =>
        library.startsWith('@') ? tx.query('SELECT 1') : shop.insert(tx, workshop.key);
      await expect(late()).rejects.toThrow(/ended|released|commit|complete/);
      expect(await rowsOf(workshop.key)).toHaveLength(1);
    });

    test('survives the end of its connection while the work waits', async () => {
      const { proxy, url } = await proxied();
      const shop = await openAt('run()', { url });
      const work = async ({ insert }: Visit) => {
        await insert();
        proxy.cut();
        await sleep(50);
      };
      expect(await shop.order(workshop.key, { work })).toMatchObject(UNAVAILABLE);
      await expectOneOrder(shop);
    });

    test('answers 503 in time when BEGIN hangs, and never starts the work', async () => {
      const { proxy, url } = await proxied();
      const shop = await openAt('run()', { url, options: { storeTimeoutMs: 1000 } });
      await expectOneOrder(shop, `${workshop.key}-warm-up`);
      const answer = await shop.order(workshop.key, { beforeBegin: () => proxy.hang() });
      proxy.restore();
      expect(answer).toMatchObject(UNAVAILABLE);
      expect(shop.runsOf(workshop.key)).toBe(0);
      await expectOneOrder(shop);
      expect(shop.runsOf(workshop.key)).toBe(1);
    });

    test.each(['express', 'fastify'] as const)(
      'is rolled back when a timeout has answered on %s, and the retry runs',
      async (entry) => {
        const deadline = latch();
        let timeouts = 1;
        const giveUp = () =>
          from(deadline.opened.then(() => Promise.reject(new RequestTimeoutException())));
        const interceptor = {
          intercept: (_context, next) =>
            timeouts-- > 0 ? race(next.handle(), giveUp()) : next.handle(),
        };
        const shop = await openAt(entry, { interceptors: [interceptor] });
        const paused = pausedWork();
        const first = shop.order(workshop.key, { work: ({ insert }) => insert().then(paused.run) });
        await paused.started;
        deadline.open();
        expect(await first).toMatchObject({ status: 408 });
        expect(await shop.order(workshop.key)).toMatchObject(IN_PROGRESS);
        paused.end();
        await expectOneOrder(shop);
        expect(shop.runsOf(workshop.key)).toBe(2);
      },
    );
  });
}
