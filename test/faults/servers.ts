import { describeWith } from '../support/describe-with.js';
import { INSTALL_MONGODB, MONGOD, startMongo } from '../support/mongodb-server.js';
import { FLAVOURS, startMysql, type Flavour } from '../support/mysql-server.js';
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
import { newSqliteFile, SQLITE_DRIVER } from '../support/sqlite-file.js';

const REDIS = {
  shared: sharedRedis,
  describeShared: describeWith(HAS_REDIS, INSTALL_REDIS),
  own: () => startRedis({ config: ['appendfsync always'] }),
  describeOwn: describeWith(REDIS_SERVER, INSTALL_REDIS),
};

/** For a server that is always the test's own. */
function neverShared<Server>(
  name: string,
  start: () => Promise<Server>,
  describe: ReturnType<typeof describeWith>,
) {
  return { name, shared: start, describeShared: describe, own: start, describeOwn: describe };
}

function mysqlServer(flavour: Flavour) {
  const { name, program, install } = FLAVOURS[flavour];
  return neverShared(name, () => startMysql(flavour), describeWith(program, install));
}

/** One driver for each kind of server. */
export const SERVER_DRIVERS = ['ioredis', 'pg', 'mysql', 'mariadb', 'mongodb'] as const;
/** One for each kind of store that outlives a process. */
export const DURABLE_DRIVERS = [...SERVER_DRIVERS, 'sqlite'] as const;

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
  mysql: mysqlServer('mysql'),
  mariadb: mysqlServer('mariadb'),
  mongodb: neverShared('MongoDB', () => startMongo(), describeWith(MONGOD, INSTALL_MONGODB)),
  sqlite: neverShared(`SQLite with ${SQLITE_DRIVER}`, newSqliteFile, describeWith(true, '')),
};
