import { expect, test } from '@jest/globals';
import { describeWith } from '../../../support/describe-with.js';
import { FLAVOURS } from '../../../support/mysql-server.js';
import { describeLibrariesAtWork } from '../../sql/libraries-at-work.js';
import { describeLimits } from '../../sql/limits.js';
import { useWorkshop } from '../../sql/workshop.js';
import { databaseOn } from './database.js';

describeWith(FLAVOURS.mariadb.program, FLAVOURS.mariadb.install)('on MariaDB', () => {
  const workshop = useWorkshop(databaseOn('mariadb'));

  test('work on Prisma that swallows the error of its own ROLLBACK commits nothing', async () => {
    const { run } = await workshop.open({ library: 'Prisma', mode: 'a handler' });
    const work = ({ insert, execute }) => insert().then(() => execute('ROLLBACK').catch(String));
    await expect(run(work)).rejects.toMatchObject({ status: 503 });
    expect(await workshop.rows()).toBe(0);
  });

  describeLimits(workshop);
  describeLibrariesAtWork(workshop);
});
