import { fileURLToPath } from 'node:url';
import { describe, expect, test } from '@jest/globals';
import { describeWith } from '../../../support/describe-with.js';
import { FLAVOURS } from '../../../support/mysql-server.js';
import { describeExactlyOnce } from '../../sql/exactly-once.js';
import { describeLibrariesAtWork } from '../../sql/libraries-at-work.js';
import { describeLimits } from '../../sql/limits.js';
import { describeManual, expectExampleWorks } from '../../sql/manual.js';
import { useWorkshop } from '../../sql/workshop.js';
import { database, prismaAt } from './database.js';

describeWith(FLAVOURS.mysql.program, FLAVOURS.mysql.install)('on MySQL', () => {
  const workshop = useWorkshop(database);

  describe('a transaction', () => describeExactlyOnce(workshop));
  describe('the transaction', () => describeLimits(workshop));
  describeLibrariesAtWork(workshop);
  describeManual(workshop);

  test("the manual's example of Prisma works", async () => {
    const { url } = workshop.server;
    const { pool } = await workshop.open({ mode: 'a handler' });
    const prisma = fileURLToPath(new URL('prisma-client/client.ts', import.meta.url));
    await expectExampleWorks(workshop, {
      marker: 'new PrismaMariaDb(',
      prisma,
      borrowed: { url, pool },
    });
  });

  test('Prisma with prepared statements is told what to set, and runs no work', async () => {
    const library = (place) => prismaAt(place, { useTextProtocol: false });
    const { run, runs } = await workshop.open({ library, mode: 'a handler' });
    await expect(run()).rejects.toMatchObject({
      cause: { message: expect.stringContaining('useTextProtocol: true') },
    });
    expect(runs).toEqual([]);
  });
});
