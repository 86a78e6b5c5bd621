import { SERVERS } from '../../faults/servers.js';
import { everyStepCase } from './every-case.js';
import { useServerSites } from './server-site.js';

SERVERS.pg.describeShared('steps on PostgreSQL', () => everyStepCase(useServerSites('pg')));
