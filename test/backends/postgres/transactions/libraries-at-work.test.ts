import { describeWith } from '../../../support/describe-with.js';
import { INSTALL_POSTGRES, POSTGRES } from '../../../support/postgres-server.js';
import { describeLibrariesAtWork } from '../../sql/libraries-at-work.js';
import { useWorkshop } from '../../sql/workshop.js';
import { database } from './database.js';

describeWith(POSTGRES, INSTALL_POSTGRES)('on PostgreSQL', () => {
  describeLibrariesAtWork(useWorkshop(database));
});
