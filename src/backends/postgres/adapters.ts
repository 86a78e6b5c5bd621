import type { Pool, PoolClient } from 'pg';
import { hasMethods } from '../../core/option-checks.js';
import { GUARDS } from '../sql/adapters/cls.js';
import { checkUsage } from '../sql/adapters/common.js';
import { adaptersOn } from '../sql/adapters/on-driver.js';
import { lentTo } from '../sql/lending.js';
import type { Body } from '../sql/transaction-adapter.js';
import { rowsOf } from './connection.js';
import { BeginGuard, type DrizzleDatabase } from './drizzle-begin.js';
import { lentUntil } from './late-queries.js';
import { OwnPgPool } from './own-pg-pool.js';
import type { TransactionAdapter } from './transaction-adapter.js';

type SqlTag<Query> = (strings: TemplateStringsArray, ...values: unknown[]) => Query;
type Rows = PromiseLike<{ rows: unknown[] }>;

export { clsAdapter } from '../sql/adapters/cls.js';
export { prismaAdapter } from '../sql/adapters/prisma.js';

export const { typeOrmAdapter, knexAdapter, sequelizeAdapter, mikroOrmAdapter } = adaptersOn<
  PoolClient,
  Pool
>({
  name: 'pg',
  dialect: 'postgres',
  query: rowsOf,
  lendUntil: lentUntil,
  poolOf: (opener) => new OwnPgPool(opener).asPool(),
});

/** Takes a database from `drizzle-orm/node-postgres`, and `sql` from `drizzle-orm`. */
export function drizzleAdapter<Query, Tx extends { execute(query: Query): Rows }>(
  db: DrizzleDatabase<Tx>,
  sql: SqlTag<Query>,
): TransactionAdapter<Tx> {
  checkUsage('drizzleAdapter(db, sql)', hasMethods(db, 'transaction') && typeof sql === 'function');
  const guard = new BeginGuard(db);
  const adapter: TransactionAdapter<Tx> = {
    transaction: (body) => guard.transaction(lentTo(body)),
    query: async (tx, text, values) => (await tx.execute(build(sql, text, values))).rows,
    client: (tx) => sessionOf(tx).client,
    // Its builders and prepared queries hold the connection itself, and send when they are awaited.
    confine(tx) {
      const session = sessionOf(tx);
      const { client } = session;
      let isReleased = false;
      const release = (): void => {
        isReleased = true;
        client.release();
      };
      session.client = lentUntil(client, () => isReleased, { release });
    },
    driverPool: () => guard.pool,
  };
  GUARDS.set(adapter, guard);
  return adapter;
}

/** Drizzle's private state of one transaction. */
function sessionOf(tx: object): { client: PoolClient } {
  return (tx as { session: { client: PoolClient } }).session;
}

/** Takes a `Kysely`, and `sql` from `kysely`. `attempt.tx` is a `Transaction`. */
export function kyselyAdapter<Tx extends object>(
  db: { transaction(): { execute(body: Body<Tx>): Promise<unknown> } },
  sql: SqlTag<{ execute(tx: NoInfer<Tx>): Rows }>,
): TransactionAdapter<Tx> {
  checkUsage('kyselyAdapter(db, sql)', hasMethods(db, 'transaction') && typeof sql === 'function');
  return {
    transaction: (body) => db.transaction().execute(lentTo(body)),
    query: async (tx, text, values) => (await build(sql, text, values).execute(tx)).rows,
  };
}

function build<Query>(sql: SqlTag<Query>, text: string, values: unknown[]): Query {
  const strings = text.split(/\$\d+/);
  return sql(Object.assign(strings, { raw: strings }), ...values);
}
