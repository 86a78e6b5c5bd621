import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, jest, test } from '@jest/globals';
import { eventually } from '../../support/eventually.js';
import { latch, pausedWork } from '../../support/latch.js';
import { ORMS } from './orms.js';
import { MODES, type Setup, type Visit, type Workshop } from './workshop.js';

const OUT_OF_STOCK = new Error('Out of stock.');

export const outcomeOf = async (send: () => unknown) => {
  try {
    await send();
    return 'sent';
  } catch {
    return 'refused';
  }
};

/** A namespace for `Sequelize.useCLS()`. As in cls-hooked, an inner context inherits from the outer. */
function namespace() {
  const storage = new AsyncLocalStorage<any>();
  return {
    run: (task) => storage.run(Object.create(storage.getStore() ?? null), task),
    bind: (task) => task,
    get: (name) => storage.getStore()?.[name],
    set: (name, value) => (storage.getStore()[name] = value),
  };
}

/** The ways in which people write with each library. */
export function describeLibrariesAtWork(workshop: Workshop) {
  const { database } = workshop;
  const open = (library: string, setup: Partial<Setup> = {}) =>
    workshop.open({ library, mode: 'a handler', ...setup });
  const failing = (work) => async (visit: Visit) => {
    await work(visit);
    throw OUT_OF_STOCK;
  };

  /** Tries work that ends its transaction, and then work that does not. */
  async function expectNothingKept(library: string, work: (visit: Visit) => Promise<unknown>) {
    const { run } = await open(library);
    for (const _ of [1, 2, 3]) await expect(run(work)).rejects.toThrow();
    expect(await workshop.rows()).toBe(0);
    await run();
    expect(await workshop.rows()).toBe(1);
  }

  describe.each(database.libraries)('%s', (library) => {
    test.each(MODES)('refuses a query that comes after the transaction of %s', async (mode) => {
      const { run } = await open(library, { mode });
      for (const commits of [false, true]) {
        const ended = latch();
        let late!: Promise<string>;
        const work = ({ insert }: Visit) =>
          void (late = ended.opened.then(() => outcomeOf(insert)));
        await (commits ? run(work) : expect(run(failing(work))).rejects.toBe(OUT_OF_STOCK));
        // By now the connection may serve another transaction.
        const other = { key: `${workshop.key}-${commits}` };
        expect(await run(() => (ended.open(), late), other)).toBe('refused');
      }
      expect(await workshop.rows()).toBe(0);
    });

    test('never commits the work if a rollback to its savepoint has undone the save', async () => {
      const { run, backend } = await open(library);
      const transact = backend.transactions.run.bind(backend.transactions);
      let visit: Visit;
      jest.spyOn(backend.transactions, 'run').mockImplementationOnce((level, body, limit) => {
        const thenUndo = async (transaction) => {
          await body(transaction);
          await inWork(() => visit.execute('ROLLBACK TO SAVEPOINT a')).catch(String);
        };
        return transact(level, thenUndo, limit);
      });
      let inWork: ReturnType<typeof AsyncLocalStorage.snapshot>;
      const work = async (given: Visit) => {
        [visit, inWork] = [given, AsyncLocalStorage.snapshot()];
        await visit.insert();
        await visit.execute('SAVEPOINT a');
      };
      await run(work).catch(String);
      const record = await run(() => 'ran again');
      expect(await workshop.rows()).toBe(record === 'ran again' ? 0 : 1);
    });
  });

  describe.each(['Knex', 'Sequelize', 'MikroORM'])('a backend without a pool, on %s', (library) => {
    test("leaves one of the library's connections to the app, and claims while all are taken", async () => {
      const { run, runs, backend } = await open(library, { size: 3 });
      const asks = jest.spyOn(backend.transactions, 'run');
      const done = latch();
      const calls = [1, 2, 3, 4].map((n) => run(() => done.opened, { key: workshop.key + n }));
      await eventually(() => expect([asks.mock.calls.length, runs.length]).toEqual([4, 2]));
      await expect(run(undefined, { key: workshop.key + 4 })).rejects.toMatchObject({
        status: 409,
      });
      expect(runs).toHaveLength(2);
      done.open();
      await Promise.all(calls);
    });
  });

  describe('Knex', () => {
    test("opens no more transactions than its pool holds, beside a larger one of the backend's", async () => {
      const library = async (): Promise<any> => ({
        ...(await ORMS.Knex({ url: workshop.server.url, size: 1, adapters: database.adapters })),
        bringsPool: false,
      });
      const { run, runs, backend, orm } = await open('Knex', { library, size: 5 });
      const asks = jest.spyOn(backend.transactions, 'run');
      const done = latch();
      const calls = [1, 2].map((n) => run(() => done.opened, { key: workshop.key + n }));
      await eventually(() => expect([asks.mock.calls.length, runs.length]).toEqual([2, 1]));
      // In Knex's own queue, the call would get a 503 at storeTimeoutMs.
      expect(orm.client.pool.numPendingAcquires()).toBe(0);
      done.open();
      await Promise.all(calls);
    });

    test("opens the backend's connections with the app's own settings and hooks", async () => {
      const { default: connect } = await import('knex');
      const { url } = workshop.server;
      const [client, field] = url.startsWith('mysql')
        ? ['mysql2', 'uri']
        : ['pg', 'connectionString'];
      const afterCreate = jest.fn((_connection, done: any) => done());
      const connection = async () => ({ [field!]: url });
      const knex = connect({ client, connection, pool: { min: 0, max: 2, afterCreate } });
      const library = async (): Promise<any> => ({
        adapter: database.adapters.knexAdapter(knex),
        bringsPool: true,
        close: () => knex.destroy(),
      });
      const { service } = await open('Knex', { library });
      expect(await service.run({ scope: 'orders', key: workshop.key }, () => 'paid')).toBe('paid');
      expect(afterCreate).toHaveBeenCalled();
      expect(knex.client.pool.numFree() + knex.client.pool.numUsed()).toBe(0);
    });

    test('nests with savepoints', async () => {
      const { run } = await open('Knex');
      const insert = (trx) => trx('orders').insert({ key: workshop.key });
      await run(async ({ tx }) => {
        await tx.transaction(insert);
        await expect(tx.transaction(failing(insert))).rejects.toBe(OUT_OF_STOCK);
        await insert(tx);
      });
      expect(await workshop.rows()).toBe(2);
    });

    test.each(['commit', 'rollback'])('keeps nothing of work that calls trx.%s()', (end) =>
      expectNothingKept('Knex', async ({ tx, insert }) => {
        await insert();
        await tx[end]();
      }),
    );

    test("loses none of the app's other writes to work that calls trx.commit()", async () => {
      const { run, orm: knex } = await open('Knex');
      const work = async ({ tx }: Visit) => {
        const busy = await knex.client.acquireConnection();
        const next = knex('orders').insert({ key: workshop.key }).then(Boolean);
        await tx.commit();
        await next.finally(() => knex.client.releaseConnection(busy));
      };
      // PostgreSQL's error and its word that the transaction is over come apart only at times.
      const tries = 20;
      for (let tried = 0; tried < tries; tried++) await expect(run(work)).rejects.toThrow();
      expect(await workshop.rows()).toBe(tries);
    });

    test("shows the app's listeners and hooks none of the backend's statements", async () => {
      const { run, orm: knex } = await open('Knex');
      const sent: string[] = [];
      knex.on('query', ({ sql }) => sent.push(sql));
      knex.client.config.postProcessResponse = () => [];
      await run(() => 'card 4242');
      expect([sent, await run()]).toEqual([['BEGIN;', 'COMMIT;'], 'card 4242']);
    });
  });

  describe('Sequelize', () => {
    test.each(['commit', 'rollback'])('keeps nothing of work that calls %s()', (end) =>
      expectNothingKept('Sequelize', async ({ tx, insert }) => {
        await insert();
        await tx[end]().catch(String);
      }),
    );

    test('joins through CLS, and never falls back on its pool afterwards', async () => {
      const { run, orm: sequelize } = await open('Sequelize');
      const { Sequelize }: any = await import('sequelize');
      Sequelize.useCLS(namespace());
      workshop.afterTest(() => delete Sequelize._cls);
      const insert = () => sequelize.models.orders.create({ key: workshop.key });
      const ended = latch();
      let late!: Promise<string>;
      const work = () => ((late = ended.opened.then(() => outcomeOf(insert))), insert());
      await expect(run(failing(work))).rejects.toBe(OUT_OF_STOCK);
      ended.open();
      expect([await late, await workshop.rows()]).toEqual(['refused', 0]);
      await run(() => insert().then(Boolean));
      expect(await workshop.rows()).toBe(1);
    });

    test('calls afterCommit hooks once the rows show, and a failing one fails no call', async () => {
      const { run } = await open('Sequelize');
      const seen: number[] = [];
      const work = ({ tx, insert }: Visit) => {
        tx.afterCommit(async () => seen.push(await workshop.rows()));
        tx.afterCommit(() => Promise.reject(new Error('The mail server is down.')));
        return insert();
      };
      await expect(run(failing(work))).rejects.toBe(OUT_OF_STOCK);
      const id = await run(work);
      expect([seen, await run(work)]).toEqual([[1], id]);
    });

    test('calls no afterCommit hook after a commit that has failed', async () => {
      const { run } = await open('Sequelize');
      const hook = jest.fn();
      const work = async ({ tx }: Visit) => {
        tx.afterCommit(hook);
        await tx.commit();
      };
      await expect(run(work)).rejects.toThrow();
      expect(hook).not.toHaveBeenCalled();
    });

    test('answers while an afterCommit hook hangs', async () => {
      const { run } = await open('Sequelize', { storeTimeoutMs: 3000 });
      const hook = pausedWork();
      expect(await run(({ tx }) => (tx.afterCommit(hook.run), 'paid'))).toBe('paid');
      await hook.started;
      hook.end();
    });

    test("commits once although the app's retry matches every error", async () => {
      const { run, orm: sequelize } = await open('Sequelize');
      sequelize.options.retry = { max: 3, match: [/./], backoffBase: 1 };
      const commits: string[] = [];
      sequelize.options.logging = (sql) => sql.includes('COMMIT') && commits.push(sql);
      await expect(run(({ tx }) => tx.commit())).rejects.toThrow();
      expect(commits).toHaveLength(1);
    });

    test('keeps the isolation that it is set to', async () => {
      const { run, orm: sequelize } = await open('Sequelize');
      const seesOthers = async ({ tx: transaction }: Visit) => {
        const count = () => sequelize.models.orders.count({ transaction });
        const before = await count();
        await sequelize.models.orders.create({ key: 'other' });
        return (await count()) > before;
      };
      for (const level of ['READ COMMITTED', 'REPEATABLE READ']) {
        sequelize.options.isolationLevel = level;
        const key = `${workshop.key} ${level}`;
        expect(await run(seesOthers, { key })).toBe(level === 'READ COMMITTED');
      }
    });
  });

  describe('MikroORM', () => {
    test.each(MODES)('is flushed as %s returns, so the reply has the id', async (mode) => {
      const { post } = await open('MikroORM', { mode });
      const { key } = workshop;
      const reply = await post(key, ({ tx }) => tx.create('Order', { key }));
      // The workshop's reply is { id: <what the work gives> }.
      expect(reply.json.id).toEqual({ id: expect.any(Number), key });
      expect([(await post(key)).text, await workshop.rows()]).toEqual([reply.text, 1]);
    });

    test('fails the work with the error of its flush, and the retry runs', async () => {
      const { run } = await open('MikroORM');
      const work = ({ tx }: Visit) => void tx.create('Order', { id: 2 ** 40, key: workshop.key });
      await expect(run(work)).rejects.toThrow(/out of range/i);
      await run();
    });

    test("joins through the injected manager, with the entities of the request's context", async () => {
      const { run, orm } = await open('MikroORM');
      const { RequestContext } = await import('@mikro-orm/core');
      const id = await orm.em.fork().insert('Order', { key: 'loaded by a guard' });
      const inRequest = (wrap) =>
        RequestContext.create(orm.em, async () => {
          const loaded = await orm.em.findOne('Order', id);
          const work = async () => {
            loaded.key = workshop.key;
            orm.em.create('Order', { key: workshop.key });
            await orm.em.transactional((em) => em.insert('Order', { key: workshop.key }));
            await orm.em.flush();
          };
          return run(wrap(work));
        });
      await expect(inRequest(failing)).rejects.toBe(OUT_OF_STOCK);
      expect(await workshop.rows()).toBe(0);
      await inRequest((work) => work);
      expect(await workshop.rows()).toBe(3);
    });

    test("commits on its own inside a caller's transaction, and leaves that one alone", async () => {
      const { run, orm } = await open('MikroORM', { size: 3 });
      const outer = async (em) => {
        await run(({ insert }) => em.insert('Order', { key: workshop.key }).then(insert));
      };
      await expect(orm.em.fork().transactional(failing(outer))).rejects.toBe(OUT_OF_STOCK);
      expect(await workshop.rows()).toBe(1);
    });

    test.each(['begin', 'commit', 'rollback'])(
      'refuses em.%s(), and stays in the transaction',
      async (method) => {
        const { run, orm } = await open('MikroORM');
        const work = async ({ insert }: Visit) => {
          await expect(orm.em[method]()).rejects.toThrow('Nest with em.transactional()');
          await insert();
        };
        await expect(run(failing(work))).rejects.toBe(OUT_OF_STOCK);
        expect(await workshop.rows()).toBe(0);
      },
    );
  });
}
