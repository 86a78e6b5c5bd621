import { adaptersOn, type Adapters } from '../sql/adapters/on-driver.js';
import { lentUntil } from './mysql2-adapter.js';
import { OwnMysqlPool } from './own-mysql-pool.js';
import type { Connection } from './pool.js';
import { send } from './session.js';

export { clsAdapter } from '../sql/adapters/cls.js';
export { prismaAdapter } from '../sql/adapters/prisma.js';

const adapters = adaptersOn<Connection, unknown>({
  name: 'mysql2',
  dialect: 'mysql',
  query: send,
  lendUntil: lentUntil,
  poolOf: (opener) => new OwnMysqlPool(opener),
});

export const { knexAdapter, sequelizeAdapter, mikroOrmAdapter } = adapters;

/** `attempt.tx` is an `EntityManager`. */
export const typeOrmAdapter: Adapters<Connection, unknown>['typeOrmAdapter'] = (dataSource) => {
  const adapter = adapters.typeOrmAdapter(dataSource);
  // Past TypeORM, which would log the result: here it is part of a statement's text.
  return {
    ...adapter,
    query: async (manager, sql) => send((await adapter.client!(manager))!, sql),
  };
};
