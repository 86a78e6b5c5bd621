import { describe, expect, test } from '@jest/globals';
import { describeWith } from '../../../support/describe-with.js';
import { FLAVOURS } from '../../../support/mysql-server.js';
import { describeExactlyOnce } from '../../sql/exactly-once.js';
import { describeLibrariesAtWork } from '../../sql/libraries-at-work.js';
import { describeLimits } from '../../sql/limits.js';
import { useWorkshop } from '../../sql/workshop.js';
import { database, prismaAt } from './database.js';

describeWith(FLAVOURS.mysql.program, FLAVOURS.mysql.install)('on MySQL', () => {
  const workshop = useWorkshop(database);

  describe('a transaction', () => describeExactlyOnce(workshop));
  describe('the transaction', () => describeLimits(workshop));
  describeLibrariesAtWork(workshop);

  test('Prisma with prepared statements is told what to set, and runs no work', async () => {
    const library = (place) => prismaAt(place, { useTextProtocol: false });
    const { run, runs } = await workshop.open({ library, mode: 'a handler' });
    await expect(run()).rejects.toMatchObject({
      cause: { message: expect.stringContaining('useTextProtocol: true') },
    });
    expect(runs).toEqual([]);
  });
});
