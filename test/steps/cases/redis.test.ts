import { SERVERS } from '../../faults/servers.js';
import { everyStepCase } from './every-case.js';
import { useServerSites } from './server-site.js';

SERVERS.ioredis.describeShared('steps on Redis', () => everyStepCase(useServerSites('ioredis')));
