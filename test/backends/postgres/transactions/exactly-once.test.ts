import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { HttpException, RequestTimeoutException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import pg from 'pg';
import { from, race } from 'rxjs';
import { describeWith } from '../../../support/describe-with.js';
import { eventually } from '../../../support/eventually.js';
import { latch, pausedWork } from '../../../support/latch.js';
import {
  INSTALL_POSTGRES,
  POSTGRES,
  startPostgres,
  type PostgresServer,
} from '../../../support/postgres-server.js';
import { startProxy } from '../../../support/tcp-proxy.js';
import { backendOn, generatePrismaClient, LIBRARIES } from './libraries.js';
import '../../../support/nest-for-commonjs.js';
import { ENTRIES, openShop, type Shop, type ShopSetup, type Visit } from './shop.js';

const UNAVAILABLE = { status: 503, code: 'STORE_UNAVAILABLE' };
const IN_PROGRESS = { status: 409, code: 'IN_PROGRESS' };
const SERIALIZABLE = { isolation: 'serializable' } as const;
const LAPSING = { stalls: true, options: { leaseMs: 100 } };

describeWith(POSTGRES, INSTALL_POSTGRES)('a transaction', () => {
  let server: PostgresServer;
  let database: pg.Pool;
  let key: string;
  const opened: { close(): Promise<unknown> }[] = [];

  beforeAll(async () => {
    [server] = await Promise.all([startPostgres(), generatePrismaClient()]);
    database = new pg.Pool({ connectionString: server.url });
    await database.query('CREATE TABLE orders (id serial, key text)');
  }, 120_000);
  beforeEach(() => void (key = randomUUID()));
  afterEach(async () => {
    for (const each of opened.splice(0).reverse()) await each.close();
  });
  afterAll(async () => {
    await database.end();
    await server.stop();
  });

  async function rowsOf(orderKey: string) {
    const { rows } = await database.query('SELECT id FROM orders WHERE key = $1', [orderKey]);
    return rows.map((row) => row.id);
  }

  async function listedKeys(shop: Shop) {
    return (await shop.service.listUnknown()).records.map((record) => record.key);
  }

  describe.each(Object.keys(LIBRARIES))('of a step, on %s', (name) => {
    async function open() {
      const pool = new pg.Pool({ connectionString: server.url });
      const library = await LIBRARIES[name]!(pool);
      const backend = backendOn(pool, library);
      const imports = [IdempotencyModule.forRoot({ backend })];
      const app = await NestFactory.createApplicationContext(
        { module: class Root {}, imports },
        { logger: false },
      );
      opened.push({ close: () => pool.end() }, { close: async () => library.close?.() }, app);
      const run = (work) =>
        app.get(IdempotencyService).run({ scope: 'steps', key, steps: true }, work);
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
            const id = await library.insert(tx, key);
            return attempts > 1 ? id : Promise.reject(new Error('In the step.'));
          };
          const id = await step('order', insert, { transaction });
          return attempts > 2 ? id : Promise.reject(new Error('After the step.'));
        };
        await expect(run(work)).rejects.toThrow('In the step.');
        await expect(run(work)).rejects.toThrow('After the step.');
        expect([await run(work)]).toEqual(await rowsOf(key));
      },
    );

    test('commits at most one row if the step sends COMMIT itself', async () => {
      const { library, run } = await open();
      const escape = async ({ tx }) => {
        await library.insert(tx, key);
        await library.execute(tx, 'COMMIT').catch(() => undefined);
        await library.insert(tx, key);
      };
      for (const _ of [1, 2, 3]) {
        await expect(
          run(({ step }) => step('order', escape, { transaction: true })),
        ).rejects.toThrow();
      }
      expect((await rowsOf(key)).length).toBeLessThanOrEqual(1);
    });
  });

  /** Retries until answered. There must be one row, which that reply and the next describe. */
  async function expectOneOrder(shop: Shop, orderKey = key) {
    const reply = await eventually(async () => {
      const answer = await shop.order(orderKey);
      expect(answer.status).toBe(201);
      return answer;
    });
    expect(await rowsOf(orderKey)).toEqual([reply.id]);
    expect(await shop.order(orderKey)).toEqual(reply);
  }

  describe.each(Object.keys(LIBRARIES))('of %s', (library) => {
    async function openAt(entry: ShopSetup['entry'], setup: Partial<ShopSetup> = {}) {
      const shop = await openShop({ url: server.url, library, entry, ...setup });
      opened.push(shop);
      return shop;
    }

    async function proxied() {
      const proxy = await startProxy(server.port);
      opened.push(proxy);
      return { proxy, url: server.url.replace(`:${server.port}`, `:${proxy.port}`) };
    }

    test('leaves exactly one row when its process is killed at any point', async () => {
      const script = fileURLToPath(new URL('doomed-process.ts', import.meta.url));
      const child = fork(script, [server.url, library], {
        execArgv: ['--import', 'tsx/esm'],
        env: { ...process.env, TSX_TSCONFIG_PATH: 'test/tsconfig.json' },
      });
      opened.push({ close: async () => child.kill('SIGKILL') });
      const [stalled] = await once(child, 'message');
      child.kill('SIGKILL');
      await once(child, 'exit');

      expect(stalled).toHaveLength(12);
      for (const entry of ENTRIES) {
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

    describe.each(ENTRIES)('through %s', (entry) => {
      const open = (setup?: Partial<ShopSetup>) => openAt(entry, setup);

      test.each([
        [new Error('Out of stock.'), 500],
        [new HttpException('Declined.', 402), 402],
      ])('is rolled back by %p, and the retry runs', async (error, status) => {
        const shop = await open();
        const work = ({ insert }: Visit) => insert().then(() => Promise.reject(error));
        expect(await shop.order(key, { work })).toMatchObject({ status });
        expect(await rowsOf(key)).toEqual([]);
        expect(await shop.order(key)).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
        expect(shop.runsOf(key)).toBe(2);
      });

      test('answers 503 when the work swallows an SQL error, and the retry runs', async () => {
        const shop = await open();
        const work = async ({ insert, execute }: Visit) => {
          const id = await insert();
          await execute('SELECT 1 / 0').catch(() => undefined);
          return id;
        };
        expect(await shop.order(key, { work })).toMatchObject(UNAVAILABLE);
        expect(await rowsOf(key)).toEqual([]);
        expect(await shop.order(key)).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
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
          expect((await shop.order(key, { work })).status).toBeGreaterThanOrEqual(500);
        }
        expect(shop.runsOf(key)).toBe(4);
        expect(await rowsOf(key)).toEqual([]);
      });

      test.each([
        ['returns', () => 1],
        ['declines', () => Promise.reject(new HttpException('Declined.', 402))],
      ])('is unknown and listed if the work writes after a ROLLBACK and %s', async (_, end) => {
        const shop = await open();
        const work = ({ execute }: Visit) =>
          execute(`ROLLBACK; INSERT INTO orders (key) VALUES ('${key}')`).then(end);
        for (let tries = 0; tries < 4; tries++) {
          expect(await shop.order(key, { work })).toMatchObject({ code: 'OUTCOME_UNKNOWN' });
        }
        expect(shop.runsOf(key)).toBe(1);
        expect(await rowsOf(key)).toHaveLength(1);
        expect(await listedKeys(shop)).toContain(key);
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
        await shop.order(key, { work });
        expect((await listedKeys(shop)).includes(key)).toBe(isListed);
        const retry = ({ attempt, insert }: Visit) => (attempt.recovering ? insert() : undefined);
        expect(await shop.order(key, { work: async (visit) => retry(visit) })).toMatchObject({
          status: 201,
        });
        await expectOneOrder(shop);
        expect(await listedKeys(shop)).not.toContain(key);
      });

      test('commits at SERIALIZABLE after its lease was renewed several times', async () => {
        const shop = await open({ transaction: SERIALIZABLE, options: { leaseMs: 60 } });
        const work = async ({ insert }: Visit) => {
          const id = await insert();
          const ends = new Set();
          await eventually(async () => {
            const { rows } = await database.query(
              `SELECT l.lease_ends_at FROM idempotency_keys_renewals l JOIN idempotency_keys USING (id)
               WHERE position(convert_to($1, 'UTF8') IN label) > 0`,
              [key],
            );
            expect(ends.add(rows[0].lease_ends_at).size).toBeGreaterThan(2);
          });
          return id;
        };
        expect(await shop.order(key, { work })).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
        expect(shop.runsOf(key)).toBe(1);
      });

      test('answers 503 for a serialization failure at COMMIT, and the retry runs', async () => {
        const shop = await open({ transaction: SERIALIZABLE });
        const rival = await database.connect();
        await rival.query(`BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM orders`);
        const answer = await shop.order(key, {
          work: ({ insert, execute }) => execute('SELECT count(*) FROM orders').then(insert),
          beforeCommit: () => rival.query(`INSERT INTO orders (key) VALUES ('rival'); COMMIT`),
        });
        rival.release();
        expect(answer).toMatchObject(UNAVAILABLE);
        expect(await rowsOf('rival')).toHaveLength(1);
        await database.query(`DELETE FROM orders WHERE key = 'rival'`);
        expect(await rowsOf(key)).toEqual([]);
        expect(await shop.order(key)).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
      });

      test('serves 100 keys on 2 connections, and refuses duplicates before any commit', async () => {
        const shop = await open({ poolSize: 2, options: { storeTimeoutMs: 30_000 } });
        const first = pausedWork();
        const keys = Array.from({ length: 100 }, (_, index) => `${key}-${index}`);
        const unfinished = async () =>
          (await database.query('SELECT FROM idempotency_keys WHERE result IS NULL')).rowCount!;
        const before = await unfinished();
        const replies = [shop.order(keys[0]!, { beforeCommit: first.run })];
        await first.started;
        replies.push(...keys.slice(1).map((each) => shop.order(each)));
        await eventually(async () => expect(await unfinished()).toBe(before + 100));

        const duplicates = await Promise.all(keys.map((each) => shop.order(each)));
        first.end();
        expect(duplicates).toMatchObject(keys.map(() => IN_PROGRESS));
        const ids = (await Promise.all(replies)).map(({ id }) => id);
        const { rows } = await database.query('SELECT id, key FROM orders WHERE key = ANY ($1)', [
          keys,
        ]);
        expect(new Set(rows)).toEqual(new Set(keys.map((each, i) => ({ id: ids[i], key: each }))));
      });

      test('answers 503 when the answer to COMMIT is lost, and the retry gets the reply', async () => {
        const { proxy, url } = await proxied();
        const shop = await open({ url });
        const beforeCommit = () => void proxy.dropAnswer((sent) => /commit/i.test(String(sent)));
        expect(await shop.order(key, { beforeCommit })).toMatchObject(UNAVAILABLE);
        await expectOneOrder(shop);
        expect(shop.runsOf(key)).toBe(1);
      });

      test('answers 503 when COMMIT itself is lost, and the retry runs', async () => {
        const { proxy, url } = await proxied();
        const shop = await open({ url });
        expect(await shop.order(key, { beforeCommit: proxy.cut })).toMatchObject(UNAVAILABLE);
        await expectOneOrder(shop);
        expect(shop.runsOf(key)).toBe(2);
      });

      test('is rolled back when its owner wakes after a takeover', async () => {
        const [lapsing, shop] = [await open(LAPSING), await open()];
        const paused = pausedWork();
        const late = lapsing.order(key, { work: ({ insert }) => insert().then(paused.run) });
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
      const late = lapsing.order(key, { beforeCommit: paused.run });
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
        statuses.push((await shop.order(key + depth, { beforeCommit })).status);
      };
      await nest(1);
      expect(statuses).toEqual([201, 201, 201, 201]);
    });

    test.each(['COMMIT', 'ROLLBACK'])('saves nothing if the work sends %s itself', async (sql) => {
      const shop = await openAt('run()');
      const work = ({ insert, execute }: Visit) => insert().then(() => execute(sql).catch(String));
      expect(await shop.order(key, { work })).toMatchObject(UNAVAILABLE);
      expect(await rowsOf(key)).toEqual([]);
      await expectOneOrder(shop);
    });

    test('never answers 201 when a stray query fails between save and COMMIT', async () => {
      const shop = await openAt('run()');
      const beforeCommit = ({ execute }: Visit) => execute('SELECT 1 / 0').catch(String);
      // With pg the stray query is refused before it is sent.
      const committed = library === 'pg';
      expect(await shop.order(key, { beforeCommit })).toMatchObject({
        status: committed ? 201 : 503,
      });
      expect(await rowsOf(key)).toHaveLength(committed ? 1 : 0);
      await expectOneOrder(shop);
    });

    test('refuses attempt.tx once it has ended', async () => {
      const shop = await openAt('run()');
      let tx;
      await shop.order(key, { work: ({ attempt, insert }) => ((tx = attempt.tx), insert()) });
      const late = async () =>
        library.startsWith('@') ? tx.query('SELECT') : shop.insert(tx, key);
      await expect(late()).rejects.toThrow(/ended|released|commit|complete/);
      expect(await rowsOf(key)).toHaveLength(1);
    });

    test('survives the end of its connection while the work waits', async () => {
      const { proxy, url } = await proxied();
      const shop = await openAt('run()', { url });
      const work = async ({ insert }: Visit) => {
        await insert();
        proxy.cut();
        await sleep(50);
      };
      expect(await shop.order(key, { work })).toMatchObject(UNAVAILABLE);
      await expectOneOrder(shop);
    });

    test('answers 503 in time when BEGIN hangs, and never starts the work', async () => {
      const { proxy, url } = await proxied();
      const shop = await openAt('run()', { url, options: { storeTimeoutMs: 1000 } });
      await expectOneOrder(shop, `${key}-warm-up`);
      const answer = await shop.order(key, { beforeBegin: () => proxy.hang() });
      proxy.restore();
      expect(answer).toMatchObject(UNAVAILABLE);
      expect(shop.runsOf(key)).toBe(0);
      await expectOneOrder(shop);
      expect(shop.runsOf(key)).toBe(1);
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
        const first = shop.order(key, { work: ({ insert }) => insert().then(paused.run) });
        await paused.started;
        deadline.open();
        expect(await first).toMatchObject({ status: 408 });
        expect(await shop.order(key)).toMatchObject(IN_PROGRESS);
        paused.end();
        await expectOneOrder(shop);
        expect(shop.runsOf(key)).toBe(2);
      },
    );
  });
});
