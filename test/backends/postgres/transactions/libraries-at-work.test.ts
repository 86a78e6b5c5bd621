import { fileURLToPath } from 'node:url';
import { test } from '@jest/globals';
import pg from 'pg';
import { describeWith } from '../../../support/describe-with.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { describeLibrariesAtWork } from '../../sql/libraries-at-work.js';
import { describeManual, expectExampleWorks } from '../../sql/manual.js';
import { useWorkshop } from '../../sql/workshop.js';
import { database } from './database.js';

describeWith(POSTGRES, INSTALL_POSTGRES)('on PostgreSQL', () => {
  const workshop = useWorkshop(database);

  describeLibrariesAtWork(workshop);
  describeManual(workshop);

  test.each(['new PrismaPg(', 'drizzleAdapter(', 'kyselyAdapter('])(
    "the manual's example with %s…) works",
    async (marker) => {
      const pool = new pg.Pool({ connectionString: workshop.server.url });
      workshop.afterTest(() => pool.end());
      const prisma = fileURLToPath(new URL('prisma-client/client.ts', import.meta.url));
      await expectExampleWorks(workshop, { marker, prisma, borrowed: { pool } });
    },
  );
});
