import { hasMethods } from '../../../core/option-checks.js';
import type { Driver } from '../driver.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkUsage } from './common.js';
import { adaptKnex, type KnexInstance, type KnexTransaction } from './knex.js';

export interface MikroOrmManager {
  fork(options: object): { transactional(body: Body<unknown>): Promise<unknown> };
  flush(): Promise<void>;
  getConnection(type?: 'write'): object;
  getTransactionContext(): unknown;
}

const USAGE = 'mikroOrmAdapter(orm)';
const BY_HAND = new Set<PropertyKey>(['begin', 'commit', 'rollback']);

/** Version 6 is built on Knex, and 7 on Kysely, which hides its pool and its connections. */
const ON_KYSELY = {
  async query(tx: unknown, sql: string, parameters: unknown[]): Promise<unknown> {
    const kysely = tx as { executeQuery(compiled: object): Promise<{ rows: unknown }> };
    const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
    return (await kysely.executeQuery({ sql, parameters, query, queryId: {} })).rows;
  },
};

export function adaptMikroOrm<Manager extends MikroOrmManager, Client, Pool>(
  driver: Driver<Client, Pool>,
  orm: { em: Manager },
): TransactionAdapter<Manager, Client, Pool> {
  checkUsage(USAGE, hasMethods(orm?.em, 'fork', 'getConnection', 'execute'));
  const connection = orm.em.getConnection('write') as { getKnex(): KnexInstance<KnexTransaction> };
  const builder: Omit<TransactionAdapter<unknown, Client, Pool>, 'transaction'> = hasMethods(
    connection,
    'getKnex',
  )
    ? adaptKnex(driver, connection.getKnex(), USAGE)
    : ON_KYSELY;
  return {
    // The fork knows the entities of the request, and nothing of a transaction that the caller is in.
    transaction: (body) =>
      orm.em
        .fork({ clear: false, disableTransactions: false })
        .transactional(body as Body<unknown>),
    query: (em, sql, parameters) => builder.query(em.getTransactionContext(), sql, parameters),
    client: (em) => builder.client?.(em.getTransactionContext()),
    confine(em) {
      builder.confine?.(em.getTransactionContext());
      refuseTransactionsByHand(em);
    },
    flush: (em) => em.flush(),
    driverPool: () => builder.driverPool?.(),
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
        const value: unknown = Reflect.get(connection, name);
        // Version 7 has private fields, which a method cannot reach through a proxy.
        if (!BY_HAND.has(name)) return typeof value === 'function' ? value.bind(connection) : value;
        throw new Error(
          `em.${String(name)}() would leave the transaction of attempt.tx. Nest with em.transactional().`,
        );
      },
    });
}
