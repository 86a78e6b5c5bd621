import { describe, expect, test } from '@jest/globals';
import { sql } from 'drizzle-orm';
import pg from 'pg';
import { describeWith } from '../../../support/describe-with.js';
import { latch, pausedWork } from '../../../support/latch.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { drizzleBehindHost, LIBRARIES } from './libraries.js';
import { outcomeOf } from '../../sql/libraries-at-work.js';
import { MODES, useWorkshop, type Visit } from '../../sql/workshop.js';
import { database } from './database.js';

const insertOf = (key: string) => `INSERT INTO orders (key) VALUES ('${key}')`;
const OUT_OF_STOCK = new Error('Out of stock.');

/** Each builds a query, and gives the function that sends it. */
const BUILDERS: [string, string, (visit: Visit, key: string) => () => unknown][] = [
  [
    'pg',
    'a detached query()',
    ({ tx: { query } }, key) =>
      () =>
        query(insertOf(key)),
  ],
  [
    'pg',
    'a query object',
    ({ tx }, key) =>
      () =>
        new Promise((resolve, reject) => {
          tx.query(new pg.Query(insertOf(key)))
            .on('end', resolve)
            .on('error', reject);
        }),
  ],
  ['Drizzle', 'a builder', ({ tx }, key) => sending(tx.execute(insertOf(key)))],
  [
    'Drizzle',
    'a prepared query',
    ({ tx }, key) =>
      sending(
        tx
          .select({ key: sql`${key}` })
          .from(sql`orders`)
          .prepare('late'),
      ),
  ],
  ['Kysely', 'a builder', ({ tx }, key) => sending(tx.insertInto('orders').values({ key }))],
  [
    'TypeORM',
    'a builder',
    ({ tx }, key) => sending(tx.createQueryBuilder().insert().into('orders').values({ key })),
  ],
  [
    'Prisma',
    'a lazy promise',
    ({ tx }, key) => {
      const lazy = tx.orders.create({ data: { key } });
      return () => lazy;
    },
  ],
];

function sending(query) {
  return () => query.execute();
}

describeWith(POSTGRES, INSTALL_POSTGRES)('a query that comes after its transaction', () => {
  const workshop = useWorkshop(database);
  const lateKey = () => `${workshop.key}-late`;

  describe.each(MODES)('of %s', (mode) => {
    async function expectRefused(library, build: (typeof BUILDERS)[number][2]) {
      const { run } = await workshop.open({ library, mode });
      for (const commits of [false, true]) {
        let send!: () => unknown;
        const work = (visit: Visit) => {
          send = build(visit, lateKey());
          if (!commits) throw OUT_OF_STOCK;
        };
        await (commits ? run(work) : expect(run(work)).rejects.toBe(OUT_OF_STOCK));
        expect(await outcomeOf(send)).toBe('refused');
        // By now the connection may serve another transaction.
        expect(await run(() => outcomeOf(send), { key: `${workshop.key}-${commits}` })).toBe(
          'refused',
        );
      }
      expect(await workshop.rows(lateKey())).toBe(0);
    }

    test.each(BUILDERS)('is refused on %s, as %s', (library, _, build) =>
      expectRefused(library, build),
    );

    test('is refused on Drizzle behind a TransactionHost', async () => {
      await expectRefused(drizzleBehindHost, ({ tx }, key) => sending(tx.execute(insertOf(key))));
    });

    test('is refused if a subscriber of TypeORM has held it up', async () => {
      const { run } = await workshop.open({ library: 'TypeORM', mode });
      const subscriber = pausedWork();
      let late!: Promise<string>;
      const work = async ({ tx, execute }: Visit) => {
        tx.connection.subscribers.push({
          beforeQuery: ({ query }) => (query.includes(lateKey()) ? subscriber.run() : undefined),
        });
        late = outcomeOf(() => execute(insertOf(lateKey())));
        await subscriber.started;
        throw OUT_OF_STOCK;
      };
      await expect(run(work)).rejects.toBe(OUT_OF_STOCK);
      subscriber.end();
      expect([await late, await workshop.rows(lateKey())]).toEqual(['refused', 0]);
    });

    test("leaves TypeORM's subscribers their queries before and after the commit", async () => {
      const { run } = await workshop.open({ library: 'TypeORM', mode });
      const insert = ({ manager }) => manager.query(insertOf(workshop.key));
      const subscriber = { beforeTransactionCommit: insert, afterTransactionCommit: insert };
      await run(({ tx }) => tx.connection.subscribers.push(subscriber));
      expect(await workshop.rows()).toBe(2);
    });

    describe.each(Object.keys(LIBRARIES))('on %s', (library) => {
      test('is refused while the ROLLBACK is on its way', async () => {
        const { run } = await workshop.open({ library, mode });
        const rollbackSent = latch();
        const { query, parse } = pg.Connection.prototype as any;
        const noting = (send) =>
          function (this: unknown, message) {
            if (/^rollback;?$/i.test(message.text ?? message)) rollbackSent.open();
            return send.call(this, message);
          };
        let late!: Promise<string>;
        const work = ({ execute }: Visit) => {
          late = rollbackSent.opened.then(() => outcomeOf(() => execute(insertOf(lateKey()))));
          throw OUT_OF_STOCK;
        };
        Object.assign(pg.Connection.prototype, { query: noting(query), parse: noting(parse) });
        try {
          await expect(run(work)).rejects.toBe(OUT_OF_STOCK);
        } finally {
          Object.assign(pg.Connection.prototype, { query, parse });
        }
        expect([await late, await workshop.rows(lateKey())]).toEqual(['refused', 0]);
        await run();
      });
    });

    test('is refused through a TransactionHost, which would fall back on its pool', async () => {
      const library = '@nestjs-cls/transactional';
      const { run } = await workshop.open({ library, mode });
      const ended = latch();
      let late!: Promise<string[]>;
      const work = ({ insert, execute }: Visit) => {
        const sends = [insert, () => execute(insertOf(workshop.key))];
        late = ended.opened.then(() => Promise.all(sends.map(outcomeOf)));
        throw OUT_OF_STOCK;
      };
      await expect(run(work)).rejects.toBe(OUT_OF_STOCK);
      ended.open();
      expect([await late, await workshop.rows()]).toEqual([['refused', 'refused'], 0]);
    });
  });
});
