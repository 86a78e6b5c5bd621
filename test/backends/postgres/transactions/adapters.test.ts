import { inspect } from 'node:util';
import { afterAll, afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { withReplicas } from 'drizzle-orm/pg-core';
import {
  clsAdapter,
  drizzleAdapter,
  kyselyAdapter,
  PostgresBackend,
  prismaAdapter,
  typeOrmAdapter,
} from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { describeWith } from '../../../support/describe-with.js';
import {
  INSTALL_POSTGRES,
  POSTGRES,
  startPostgres,
  type PostgresServer,
} from '../../../support/postgres-server.js';
import { startProxy } from '../../../support/tcp-proxy.js';
import { newClaim } from '../database.js';
import {
  backendOn,
  drizzleBehindHost,
  generatePrismaClient,
  LIBRARIES,
  ownAdapter,
} from './libraries.js';
import '../../../support/nest-for-commonjs.js';

const RESULT = Buffer.from('card 4242');

test.each<[string, any]>([
  ['typeOrmAdapter(dataSource)', typeOrmAdapter],
  ['prismaAdapter(prisma)', prismaAdapter],
  ['drizzleAdapter(db, sql)', (db) => drizzleAdapter(db, sql)],
  ['kyselyAdapter(db, sql)', (db) => kyselyAdapter(db, sql as any)],
  ['clsAdapter(host, adapter)', (host) => clsAdapter(host, { query() {} } as any)],
])('%s refuses at once what cannot open a transaction', (usage, make) => {
  for (const wrong of [undefined, new pg.Pool(), Promise.resolve()]) {
    expect(() => make(wrong)).toThrow(usage);
  }
});

test('drizzleAdapter refuses a database on one connection, which all transactions would share', () => {
  expect(() => drizzleAdapter(drizzle(new pg.Client()), sql)).toThrow('drizzle(pool)');
});

test('drizzleAdapter refuses a Drizzle that keeps its pool elsewhere', () => {
  const db: any = drizzle(new pg.Pool());
  delete db.session.client;
  expect(() => drizzleAdapter(db, sql)).toThrow('drizzle(pool)');
});

test('an adapter whose query() gives no rows is told so', async () => {
  const adapter = { transaction: (body) => body({}), query: async () => ({ rows: [] }) };
  const { transactions } = new PostgresBackend({ pool: new pg.Pool(), adapter });
  const ran = transactions.run(undefined, async (transaction) => {
    await transaction.finish('a', 'b', RESULT);
  });
  await expect(ran).rejects.toThrow('must resolve to an array of rows');
});

describeWith(POSTGRES, INSTALL_POSTGRES)('a transaction', () => {
  let server: PostgresServer;
  const closers: (() => unknown)[] = [];

  beforeAll(async () => {
    [server] = await Promise.all([startPostgres(), generatePrismaClient()]);
  }, 120_000);
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
  });
  afterAll(() => server.stop());

  describe('of a wrapped Drizzle database', () => {
    function database() {
      const pool = new pg.Pool({ connectionString: server.url });
      closers.push(() => pool.end());
      return drizzle(pool);
    }

    test('never starts the work if its connection was taken unnoticed', async () => {
      const db = database();
      db.transaction = db.transaction.bind(db);
      let runs = 0;
      const ran = drizzleAdapter(db, sql).transaction(async () => {
        runs++;
      });
      await expect(ran).rejects.toThrow('drizzle(pool)');
      expect(runs).toBe(0);
    });

    test('runs on the primary of withReplicas()', async () => {
      let runs = 0;
      const db = withReplicas(database(), [drizzle(new pg.Pool({ connectionString: server.url }))]);
      await drizzleAdapter(db, sql).transaction(async () => {
        runs++;
      });
      expect(runs).toBe(1);
    });
  });

  test('saves every byte through a driver that would send bytes as text', async () => {
    const library = ownAdapter(server.url, false);
    const { adapter } = library;
    const asText = (value) => (Buffer.isBuffer(value) ? value.toString() : value);
    const query = (tx, text, values) => adapter!.query(tx, text, values.map(asText));
    const pool = new pg.Pool({ connectionString: server.url });
    const backend = new PostgresBackend({ pool, adapter: { ...adapter!, query } });
    closers.push(
      () => library.close!(),
      () => pool.end(),
      () => backend.stop(),
    );
    await backend.start({ production: true, storeTimeoutMs: 5000, warn: console.warn });
    const claim = newClaim();
    const result = Buffer.from([0x41, 0x80, 0xff]);
    await backend.claim(claim);
    await backend.transactions.run(undefined, async (transaction) => {
      await transaction.finish(claim.id, claim.owner, result);
    });
    expect(await backend.read(claim.id)).toMatchObject({ result });
  });

  const libraries = { ...LIBRARIES, 'Drizzle behind a TransactionHost': drizzleBehindHost };
  describe.each(Object.keys(libraries))('of %s', (name) => {
    async function open() {
      const proxy = await startProxy(server.port);
      const connectionString = server.url.replace(`:${server.port}`, `:${proxy.port}`);
      const pool = new pg.Pool({ connectionString, max: 2 });
      const library = await libraries[name](pool);
      const backend = backendOn(pool, library);
      await backend.start({ production: true, storeTimeoutMs: 5000, warn: console.warn });
      closers.push(
        () => proxy.close(),
        // Not awaited, because it would wait for ever for a connection that was never released.
        () => void pool.end(),
        () => library.close?.(),
        () => backend.stop(),
      );
      return { proxy, pool, library, backend, transactions: backend.transactions };
    }

    test('leaves its place in the pool when the connection breaks at BEGIN', async () => {
      const { proxy, backend, transactions } = await open();
      for (let round = 0; round < 2; round++) {
        void proxy.dropAnswer((sent) => /begin|start transaction/i.test(String(sent)));
        await expect(transactions.run(undefined, async () => undefined)).rejects.toThrow();
      }
      const { id, owner } = newClaim();
      await backend.claim(newClaim({ id, owner }));
      await transactions.run(undefined, async (transaction) => {
        await transaction.finish(id, owner, RESULT);
      });
      expect(await backend.read(id)).toMatchObject({ result: RESULT });
    });

    test('gives up a commit whose connection has gone silent', async () => {
      const { proxy, pool, backend, transactions } = await open();
      const { id, owner } = newClaim();
      await backend.claim(newClaim({ id, owner }));
      const abort = new AbortController();
      const save = async (transaction) => {
        await transaction.finish(id, owner, RESULT);
        // New connections reach the server, as after a failover.
        pool.options.connectionString = server.url;
        proxy.hang();
        abort.abort();
      };
      const limit = { signal: abort.signal, withinMs: 60_000 };
      await expect(transactions.run(undefined, save, limit)).rejects.toThrow();
    });

    test('commits with an append', async () => {
      const { backend, transactions } = await open();
      const claim = newClaim({ label: 'a' });
      await backend.claim(claim);
      await transactions.run(undefined, async (transaction) => {
        expect(await transaction.append(claim.id, claim.owner, 'next', '\\x支払い')).toBe(true);
      });
      expect(await backend.read(claim.id)).toMatchObject({ owner: 'next', label: 'a\\x支払い' });
    });

    test("fails with the server's reason, and without the result, when the save fails", async () => {
      const { library, transactions } = await open();
      const error = await transactions
        .run(undefined, async (transaction) => {
          await library.execute(transaction.tx, 'SELECT 1 / 0').catch(String);
          await transaction.finish('id', 'owner', RESULT);
        })
        .catch((failure) => failure);
      expect(inspect(error, { depth: null })).not.toMatch(/card 4242|63 61 72 64/);
      expect(error.message).toContain('current transaction is aborted');
    });
  });
});
