import { afterEach, expect, test } from '@jest/globals';
import { describeWith } from '../../../support/describe-with.js';
import { eventually } from '../../../support/eventually.js';
import { latch } from '../../../support/latch.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { useWorkshop, type Visit } from '../../sql/workshop.js';
import { database } from './database.js';

describeWith(POSTGRES, INSTALL_POSTGRES)('while the synchronous standby is away', () => {
  const standbyReturns = () => workshop.server.set('synchronous_standby_names', '');
  afterEach(standbyReturns);
  const workshop = useWorkshop(database);
  const stuckCommits = (age: string) =>
    workshop.server.query(
      `SELECT FROM pg_stat_activity
      WHERE wait_event = 'SyncRep' AND query ILIKE 'commit' AND query_start < now() - interval '${age}'`,
    );

  test.each(['pg', 'Drizzle', 'Prisma'])(
    'transactions of %s that are queued pile up no connections, and each commits once',
    async (library) => {
      const setup = { library, pool: { max: 3, query_timeout: 1500 }, storeTimeoutMs: 1000 };
      const { post, runs } = await workshop.open({ ...setup, mode: 'a handler' });
      const keys = Array.from({ length: 6 }, (_, index) => `${workshop.key}-${index}`);
      const standbyHasLeft = latch();
      const work = ({ insert }: Visit) => standbyHasLeft.opened.then(insert);
      const answers = keys.map((key) => post(key, work));
      await eventually(async () => {
        const claims = await workshop.server.query(
          'SELECT FROM idempotency_keys WHERE result IS NULL',
        );
        expect([claims.length, runs.length]).toEqual([6, 2]);
      });
      await workshop.server.set('synchronous_standby_names', 'away');
      // Commits begin to wait when the checkpointer has read the setting, which it does before this.
      await workshop.server.query('CHECKPOINT');
      standbyHasLeft.open();

      await eventually(async () => expect(await stuckCommits('4.5 s')).not.toEqual([]));
      const stuck = await stuckCommits('0 s');
      await standbyReturns();
      await Promise.all(answers);
      for (const key of keys) {
        await eventually(async () => expect((await post(key)).status).toBe(201));
        expect(await workshop.rows(key)).toBe(1);
      }
      expect(stuck).toHaveLength(2);
    },
  );
});
