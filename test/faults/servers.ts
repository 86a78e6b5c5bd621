import { describeWith } from '../support/describe-with.js';
import {
  HAS_POSTGRES,
  INSTALL_POSTGRES,
  POSTGRES,
  sharedPostgres,
  startPostgres,
} from '../support/postgres-server.js';
import {
  HAS_REDIS,
  INSTALL_REDIS,
  REDIS_SERVER,
  sharedRedis,
  startRedis,
} from '../support/redis-server.js';

const REDIS = {
  shared: sharedRedis,
  describeShared: describeWith(HAS_REDIS, INSTALL_REDIS),
  own: () => startRedis({ config: ['appendfsync always'] }),
  describeOwn: describeWith(REDIS_SERVER, INSTALL_REDIS),
};

/** For each driver, its server: one that others may use, or one that a test may stop. */
export const SERVERS = {
  ioredis: { name: 'Redis with ioredis', ...REDIS },
  'node-redis': { name: 'Redis with node-redis', ...REDIS },
  pg: {
    name: 'PostgreSQL',
    shared: sharedPostgres,
    describeShared: describeWith(HAS_POSTGRES, INSTALL_POSTGRES),
    own: () => startPostgres(),
    describeOwn: describeWith(POSTGRES, INSTALL_POSTGRES),
  },
};
