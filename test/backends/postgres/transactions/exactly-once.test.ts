import { describe, expect, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import pg from 'pg';
import { describeWith } from '../../../support/describe-with.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { describeExactlyOnce, SERIALIZABLE, shopsIn, UNAVAILABLE } from '../../sql/exactly-once.js';
import type { ShopSetup, Visit } from '../../sql/shop.js';
import { useWorkshop } from '../../sql/workshop.js';
import { database } from './database.js';

describeWith(POSTGRES, INSTALL_POSTGRES)('a transaction', () => {
  const workshop = useWorkshop(database);
  const shops = shopsIn(workshop);
  const { rowsOf, listedKeys, expectOneOrder } = shops;

  describeExactlyOnce(workshop);

  describe.each(database.libraries)('of %s', (library) => {
    describe.each(shops.entriesOf(library))('through %s', (entry) => {
      const open = (setup?: Partial<ShopSetup>) => shops.open({ library, entry, ...setup });

      test('answers 503 when the work swallows an SQL error, and the retry runs', async () => {
        const shop = await open();
        const work = async ({ insert, execute }: Visit) => {
          const id = await insert();
          await execute('SELECT 1 / 0').catch(() => undefined);
          return id;
        };
        expect(await shop.order(workshop.key, { work })).toMatchObject(UNAVAILABLE);
        expect(await rowsOf(workshop.key)).toEqual([]);
        expect(await shop.order(workshop.key)).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
      });

      test.each([
        ['returns', () => 1],
        ['declines', () => Promise.reject(new HttpException('Declined.', 402))],
      ])('is unknown and listed if the work writes after a ROLLBACK and %s', async (_, end) => {
        const shop = await open();
        const work = ({ execute }: Visit) =>
          execute(`ROLLBACK; INSERT INTO orders (key) VALUES ('${workshop.key}')`).then(end);
        for (let tries = 0; tries < 4; tries++) {
          expect(await shop.order(workshop.key, { work })).toMatchObject({
            code: 'OUTCOME_UNKNOWN',
          });
        }
        expect(shop.runsOf(workshop.key)).toBe(1);
        expect(await rowsOf(workshop.key)).toHaveLength(1);
        expect(await listedKeys(shop)).toContain(workshop.key);
      });

      test('answers 503 for a serialization failure at COMMIT, and the retry runs', async () => {
        const shop = await open({ transaction: SERIALIZABLE });
        const rival = new pg.Client(workshop.server.url);
        await rival.connect();
        await rival.query(`BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM orders`);
        const answer = await shop.order(workshop.key, {
          work: ({ insert, execute }) => execute('SELECT count(*) FROM orders').then(insert),
          beforeCommit: () => rival.query(`INSERT INTO orders (key) VALUES ('rival'); COMMIT`),
        });
        await rival.end();
        expect(answer).toMatchObject(UNAVAILABLE);
        expect(await rowsOf('rival')).toHaveLength(1);
        await workshop.server.query(`DELETE FROM orders WHERE key = 'rival'`);
        expect(await rowsOf(workshop.key)).toEqual([]);
        expect(await shop.order(workshop.key)).toMatchObject({ status: 201 });
        await expectOneOrder(shop);
      });
    });

    test('never answers 201 when a stray query fails between save and COMMIT', async () => {
      const shop = await shops.open({ library, entry: 'run()' });
      const beforeCommit = ({ execute }: Visit) => execute('SELECT 1 / 0').catch(String);
      // With pg the stray query is refused before it is sent.
      const committed = library === 'pg';
      expect(await shop.order(workshop.key, { beforeCommit })).toMatchObject({
        status: committed ? 201 : 503,
      });
      expect(await rowsOf(workshop.key)).toHaveLength(committed ? 1 : 0);
      await expectOneOrder(shop);
    });
  });
});
