import type { PoolClient } from 'pg';
import { hasMethods } from '../../core/option-checks.js';
import { lentTo } from '../sql/lending.js';
import type { Body } from '../sql/transaction-adapter.js';
import { BeginGuard, type DrizzleDatabase } from './drizzle-begin.js';
import { lentUntil } from './late-queries.js';
import type { TransactionAdapter } from './transaction-adapter.js';

// The types here describe only what is called, so that an app needs just the library that it uses.

type SqlTag<Query> = (strings: TemplateStringsArray, ...values: unknown[]) => Query;
type Host<Tx> = {
  tx: Tx;
  withTransaction(propagation: never, body: () => Promise<void>): Promise<unknown>;
};
type Rows = PromiseLike<{ rows: unknown[] }>;

/** Prisma would end a transaction after 5 s. Leases and `storeTimeoutMs` set the limits here. */
const NO_PRISMA_LIMITS = { maxWait: 2 ** 31 - 1, timeout: 2 ** 31 - 1 };

/** Those of the adapters for Drizzle, for a `clsAdapter` around one. */
const BEGIN_GUARDS = new WeakMap<object, BeginGuard>();

/** `attempt.tx` is an `EntityManager`. */
export function typeOrmAdapter<
  Manager extends {
    query(sql: string, parameters: unknown[]): Promise<unknown>;
    queryRunner?: { isReleased: boolean; connect(): Promise<PoolClient> } | undefined;
  },
>(dataSource: {
  manager: Manager;
  transaction(body: Body<NoInfer<Manager>>): Promise<unknown>;
}): TransactionAdapter<Manager> {
  checkUsage('typeOrmAdapter(dataSource)', hasMethods(dataSource, 'transaction'));
  return {
    transaction: (body) => dataSource.transaction(body),
    query: (manager, sql, parameters) => manager.query(sql, parameters),
    client: (manager) => manager.queryRunner!.connect(),
    // TypeORM looks whether it is released before it awaits its subscribers, and sends after.
    confine({ queryRunner }) {
      const runner = queryRunner!;
      const lent = runner.connect().then((client) => lentUntil(client, () => runner.isReleased));
      runner.connect = () => lent;
    },
  };
}

/** `attempt.tx` is a `Prisma.TransactionClient`. */
export function prismaAdapter<
  Tx extends { $queryRawUnsafe(sql: string, ...parameters: unknown[]): Promise<unknown> },
>(prisma: {
  $transaction(body: Body<Tx>, options: typeof NO_PRISMA_LIMITS): Promise<unknown>;
}): TransactionAdapter<Tx> {
  checkUsage('prismaAdapter(prisma)', hasMethods(prisma, '$transaction'));
  return {
    transaction: (body) => prisma.$transaction(body, NO_PRISMA_LIMITS),
    query: (tx, sql, parameters) => tx.$queryRawUnsafe(sql, ...parameters),
  };
}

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
  };
  BEGIN_GUARDS.set(adapter, guard);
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

/**
 * Opens the transaction through the `TransactionHost` of `@nestjs-cls/transactional`, so that all
 * who use that host join it. `adapter` is the one for the library behind the host.
 */
export function clsAdapter<Tx>(
  host: Host<NoInfer<Tx>>,
  adapter: TransactionAdapter<Tx>,
): TransactionAdapter<Tx> {
  const isUsable = hasMethods(host, 'withTransaction') && hasMethods(adapter, 'query');
  checkUsage('clsAdapter(host, adapter)', isUsable);
  const guard = BEGIN_GUARDS.get(adapter);
  // Joining a caller's transaction would let the reply out before its commit.
  const open = (body: Body<Tx>): Promise<unknown> =>
    host.withTransaction('REQUIRES_NEW' as never, () => inOwnContext(host, () => body(host.tx)));
  return {
    transaction: (body) => guard?.around(open, body) ?? open(body),
    query: (tx, sql, parameters) => adapter.query(tx, sql, parameters),
    client: (tx) => adapter.client?.(tx),
    confine: (tx) => adapter.confine?.(tx),
  };
}

/**
 * After a transaction the host clears its context, and `host.tx` falls back on the pool, where a
 * late write would commit. A copy of the context keeps the ended transaction, which refuses it.
 */
async function inOwnContext(host: Host<unknown>, body: () => Promise<void>): Promise<void> {
  const { cls } = host as { cls?: { run(options: object, task: typeof body): Promise<void> } };
  // Joining makes such a copy too, but warns each time if the plugin has defaultTxOptions.
  await (cls?.run({ ifNested: 'inherit' }, body) ??
    host.withTransaction('REQUIRED' as never, body));
}

/** Without this, a missing injection would show only as a 503 for the first transaction. */
function checkUsage(usage: string, isUsable: boolean): void {
  if (isUsable) return;
  throw new TypeError(`${usage}: an argument is missing or wrong. Is each injected and awaited?`);
}

function build<Query>(sql: SqlTag<Query>, text: string, values: unknown[]): Query {
  const strings = text.split(/\$\d+/);
  return sql(Object.assign(strings, { raw: strings }), ...values);
}
