import { EventEmitter } from 'node:events';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { TransactionEscaped } from '../../../../src/core/backend.js';
import { describeWith } from '../../../support/describe-with.js';
import {
  INSTALL_PGBOUNCER,
  INSTALL_POSTGRES,
  PGBOUNCER,
  POSTGRES,
  startPgBouncer,
  startPostgres,
  type PostgresServer,
} from '../../../support/postgres-server.js';
import { newClaim } from '../database.js';
import {
  backendOn,
  generatePrismaClient,
  LIBRARIES,
  ownAdapter,
  type Library,
} from './libraries.js';
import '../../../support/nest-for-commonjs.js';

const RESULT = Buffer.from('201 paid');
const INSERT = `INSERT INTO orders (key) VALUES ('order')`;
const CONTEXT = { production: true, storeTimeoutMs: 30_000, warn: console.warn };
const ENDINGS = [
  'COMMIT',
  'ROLLBACK',
  'end',
  '/* done */ AbOrT -- for good',
  'COMMIT AND CHAIN',
  'rollback and chain',
  'ROLLBACK; BEGIN',
  'SELECT 1; COMMIT; SELECT 2',
  `PREPARE TRANSACTION 'later'`,
];

type Send = (sql: string) => Promise<unknown>;

describeWith(POSTGRES, INSTALL_POSTGRES)('work that ends its transaction itself', () => {
  let server: PostgresServer;

  beforeAll(async () => {
    [server] = await Promise.all([startPostgres(), generatePrismaClient()]);
    await server.query('CREATE TABLE orders (id serial, key text)');
  }, 120_000);
  beforeEach(() => server.query('DELETE FROM orders'));
  afterAll(() => server.stop());

  /** Gives a function that tries the work up to four times, while a rollback allows a retry. */
  function use(open: (pool: pg.Pool) => Library | Promise<Library>, config = () => ({})) {
    let pool: pg.Pool;
    let library: Library;
    let backend: PostgresBackend;
    beforeAll(async () => {
      pool = new pg.Pool({ connectionString: server.url, max: 3, ...config() });
      library = await open(pool);
      backend = backendOn(pool, library);
      await backend.start(CONTEXT);
    });
    afterAll(async () => {
      await backend.stop();
      await library.close?.();
      await pool.end();
    });

    return async (work: (send: Send, tx: any) => Promise<unknown>) => {
      const claim = newClaim();
      await backend.claim(claim);
      let outcome = 'rolled back';
      for (let tries = 0; tries < 4 && outcome === 'rolled back'; tries++) {
        outcome = await backend.transactions
          .run(undefined, async (transaction) => {
            await work((sql) => library.execute(transaction.tx, sql), transaction.tx);
            await transaction.finish(claim.id, claim.owner, RESULT);
          })
          .then(
            () => 'committed',
            (error) => (error instanceof TransactionEscaped ? 'escaped' : 'rolled back'),
          );
      }
      expect(Boolean((await backend.read(claim.id))!.result)).toBe(outcome === 'committed');
      return { outcome, rows: (await server.query('TABLE orders')).length };
    };
  }

  type Retry = ReturnType<typeof use>;

  const regardless = (...statements: string[]) => {
    return async (send: Send) => {
      for (const sql of statements) await send(sql).catch(String);
    };
  };

  function reportsEveryCommit(retry: Retry) {
    test.each([
      [[`ROLLBACK; ${INSERT}`]],
      [[`ROLLBACK AND CHAIN; ${INSERT}; COMMIT AND CHAIN`]],
      [['CLOSE ALL', INSERT, 'COMMIT']],
    ])('has escaped after %j', async (statements) => {
      expect(await retry(regardless(...statements))).toEqual({ outcome: 'escaped', rows: 1 });
    });

    test('has escaped although it throws afterwards', async () => {
      const work = (send: Send) => send(`ROLLBACK; ${INSERT}`).finally(() => send('SELECT 1 / 0'));
      expect(await retry(work)).toEqual({ outcome: 'escaped', rows: 1 });
    });

    test('is only rolled back by an SQL error', async () => {
      const work = (send: Send) => send(INSERT).then(() => send('SELECT 1 / 0'));
      expect(await retry(work)).toEqual({ outcome: 'rolled back', rows: 0 });
    });

    test('may roll back to a savepoint, also after an error', async () => {
      const undone = ['SAVEPOINT a', INSERT, 'ROLLBACK TO a', 'SELECT 1 / 0', 'ROLLBACK TO a'];
      const work = regardless(INSERT, ...undone, 'RELEASE a', INSERT);
      expect(await retry(work)).toEqual({ outcome: 'committed', rows: 2 });
    });
  }

  function refusesWhatFollows(retry: Retry) {
    reportsEveryCommit(retry);

    test.each(ENDINGS)('gets nothing through after %s', async (ending) => {
      const work = regardless('BEGIN', INSERT, ending, INSERT, 'COMMIT', INSERT);
      expect(await retry(work)).toEqual({ outcome: 'rolled back', rows: 0 });
    });

    test('gets nothing through after its helper has rolled an error back', async () => {
      const work = regardless('BEGIN', 'SELECT 1 / 0', 'ROLLBACK', INSERT);
      expect(await retry(work)).toEqual({ outcome: 'rolled back', rows: 0 });
    });

    test.each(['COMMIT', 'ROLLBACK'])('gets nothing through that waits behind %s', async (end) => {
      const work = async (send: Send) => {
        for (const sql of [end, INSERT, INSERT]) void send(sql).catch(String);
      };
      expect((await retry(work)).rows).toBe(0);
    });

    test('leaves no row from a loop that goes on after the work has thrown', async () => {
      const loops: Promise<unknown>[] = [];
      const work = async (send: Send) => {
        const loop = async () => {
          for (let round = 0; round < 20; round++) await send(INSERT);
        };
        loops.push(loop().catch(String));
        await send('SELECT 1');
        throw new Error('Out of stock.');
      };
      expect((await retry(work)).outcome).toBe('rolled back');
      await Promise.all(loops);
      expect(await server.query('TABLE orders')).toEqual([]);
    });

    test('has escaped when one text commits, begins anew and fails', async () => {
      const work = regardless(`ROLLBACK; ${INSERT}; COMMIT; BEGIN; SELECT 1 / 0`, 'ROLLBACK');
      expect(await retry(work)).toEqual({ outcome: 'escaped', rows: 1 });
    });
  }

  describe.each(Object.keys(LIBRARIES))('on %s', (name) => {
    const retry = use(LIBRARIES[name]!);
    refusesWhatFollows(retry);

    if (name !== 'TypeORM') return;
    test.each(['commitTransaction', 'rollbackTransaction'])(
      'gets nothing through after queryRunner.%s()',
      async (method) => {
        const work = async (send: Send, tx) => {
          await send(INSERT);
          await tx.queryRunner[method]().catch(String);
          await tx.getRepository('orders').save({ key: 'order' });
        };
        expect(await retry(work)).toEqual({ outcome: 'rolled back', rows: 0 });
      },
    );
  });

  describeWith(PGBOUNCER, INSTALL_PGBOUNCER)('on Kysely behind PgBouncer', () => {
    let bouncer;
    beforeAll(async () => void (bouncer = await startPgBouncer(server)));
    refusesWhatFollows(use(LIBRARIES.Kysely!, () => ({ connectionString: bouncer.url })));
    afterAll(() => bouncer.stop());
  });

  describe("on an app's own adapter that shows its client", () =>
    refusesWhatFollows(use(() => ownAdapter(server.url, true))));

  describe("on an app's own adapter that hides its client", () => {
    const retry = use(() => ownAdapter(server.url, false));
    reportsEveryCommit(retry);

    test.each(ENDINGS)('has escaped after %s', async (ending) => {
      const work = regardless('BEGIN', ending, INSERT, 'COMMIT');
      expect(await retry(work)).toEqual({ outcome: 'escaped', rows: 1 });
    });
  });

  describe('on a pipeline, which sends queries before the last is answered', () => {
    const retry = use(LIBRARIES.pg!, () => ({ pipeline: true }));

    test('has escaped after ROLLBACK', async () => {
      const work = (send: Send) => Promise.allSettled([send('ROLLBACK'), send(INSERT)]);
      expect((await retry(work)).outcome).toBe('escaped');
    });
  });

  test.each([
    ['pg', 'commandComplete'],
    ['pg', 'readyForQuery'],
    ['Kysely', 'commandComplete'],
    ['Kysely', 'readyForQuery'],
    ['Kysely', 'dataRow'],
  ])('never starts on %s if the driver does not report %s', async (name, event) => {
    const pool = new pg.Pool({ connectionString: server.url });
    // By now the driver has its own listeners. Later ones for this event are dropped.
    pool.on('connect', ({ connection }: any) => {
      for (const method of ['on', 'prependListener']) {
        connection[method] = (type, listener) =>
          type === event
            ? connection
            : EventEmitter.prototype[method].call(connection, type, listener);
      }
    });
    const backend = new PostgresBackend({ pool, adapter: (await LIBRARIES[name]!(pool)).adapter });
    await backend.start(CONTEXT);
    let runs = 0;
    const error = await backend.transactions
      .run(undefined, async () => {
        runs++;
      })
      .catch(String);
    await backend.stop();
    await pool.end();
    expect(error).toContain("Use version 8 of 'pg'");
    expect(runs).toBe(0);
  });
});
