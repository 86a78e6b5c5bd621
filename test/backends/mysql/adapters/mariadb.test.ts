import { describeWith } from '../../../support/describe-with.js';
import { FLAVOURS } from '../../../support/mysql-server.js';
import { describeLibrariesAtWork } from '../../sql/libraries-at-work.js';
import { describeLimits } from '../../sql/limits.js';
import { useWorkshop } from '../../sql/workshop.js';
import { databaseOn } from './database.js';

describeWith(FLAVOURS.mariadb.program, FLAVOURS.mariadb.install)('on MariaDB', () => {
  const workshop = useWorkshop(databaseOn('mariadb'));

  describeLimits(workshop);
  describeLibrariesAtWork(workshop);
});
