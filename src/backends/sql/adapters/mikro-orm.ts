import { hasMethods } from '../../../core/option-checks.js';
import type { Driver } from '../driver.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkUsage } from './common.js';
import { adaptKnex, type KnexInstance, type KnexTransaction } from './knex.js';

export interface MikroOrmManager {
  fork(options: object): {
    transactional(body: Body<never>): Promise<unknown>;
  };
  flush(): Promise<void>;
  getConnection(type?: 'write'): object;
  getTransactionContext(): unknown;
}

const USAGE = 'mikroOrmAdapter(orm)';
const BY_HAND = new Set<PropertyKey>(['begin', 'commit', 'rollback']);

export function adaptMikroOrm<Manager extends MikroOrmManager, Client, Pool>(
  driver: Driver<Client, Pool>,
  orm: { em: Manager },
): TransactionAdapter<Manager, Client, Pool> {
  checkUsage(USAGE, hasMethods(orm?.em, 'fork', 'getConnection'));
  const connection = orm.em.getConnection('write') as { getKnex(): KnexInstance<KnexTransaction> };
  if (!hasMethods(connection, 'getKnex')) {
    throw new TypeError(`${USAGE} needs version 6 of MikroORM, on an SQL database.`);
  }
  const knex = adaptKnex(driver, connection.getKnex(), USAGE);
  const knexOf = (em: Manager): KnexTransaction => em.getTransactionContext() as KnexTransaction;
  return {
    // The fork knows the entities of the request, and nothing of a transaction that the caller is in.
    transaction: (body) =>
      orm.em.fork({ clear: false, disableTransactions: false }).transactional(body),
    query: (em, sql, parameters) => knex.query(knexOf(em), sql, parameters),
    client: (em) => knex.client(knexOf(em)),
    confine(em) {
      knex.confine(knexOf(em));
      refuseTransactionsByHand(em);
    },
    flush: (em) => em.flush(),
    driverPool: knex.driverPool,
  };
}

/**
 * `em.begin()` would move the manager to a second connection, and after `em.commit()` or
 * `em.rollback()` it would write through the pool. All three go through `getConnection()`, also
 * when they are called on an injected manager.
 */
function refuseTransactionsByHand(em: MikroOrmManager): void {
  const getConnection = em.getConnection.bind(em);
  em.getConnection = (type) =>
    new Proxy(getConnection(type), {
      get(connection, name): unknown {
        if (!BY_HAND.has(name)) return Reflect.get(connection, name);
        throw new Error(
          `em.${String(name)}() would leave the transaction of attempt.tx. Nest with em.transactional().`,
        );
      },
    });
}
