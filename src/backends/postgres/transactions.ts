import type { Pool } from 'pg';
import { TransactionEscaped } from '../../core/backend.js';
import type { IsolationLevel, OpenTransaction, Transactions } from '../../core/backend.js';
import { within } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import type { BatchQueue } from './batch-queue.js';
import type { Query } from './connection.js';
import { ClientFinder, EndWatch } from './end-watch.js';
import type { Names } from './names.js';
import { pgAdapter } from './pg-adapter.js';
import type { PostgresBackendOptions } from './postgres-backend.js';
import { Slots } from './slots.js';
import type { Body, TransactionAdapter } from './transaction-adapter.js';

type Work = Body<OpenTransaction>;

/** Backends on one pool share its connections, and so its slots. */
const SHARED = new WeakMap<Pool, [Slots, ClientFinder]>();

const CURRENT_ID = 'txid_current_if_assigned()::text';
const ENDED =
  'The work ended its transaction itself. Nest with a savepoint, not with COMMIT or ROLLBACK.';
const DRIVER_NOT_HEARD =
  "PostgresBackend cannot follow the server's answers through client.connection, so it would not notice work that ends its own transaction. Use version 8 of 'pg'.";

/** Runs the backend's own statements, which answer in a column named `value`. */
function queryIn(adapter: TransactionAdapter, tx: unknown): Query {
  return async (sql, parameters = []) => {
    let rows: unknown;
    try {
      rows = await adapter.query(tx, sql, parameters);
    } catch (error) {
      // Libraries put the parameters, here the caller's result, on an error that gets logged.
      const { cause = error } = Object(error) as { cause?: unknown };
      const { code } = Object(cause) as { code?: unknown };
      throw Object.assign(new Error(messageOf(cause)), { code });
    }
    if (Array.isArray(rows)) return (rows as [{ value: string | null }])[0].value ?? undefined;
    throw new TypeError("The transaction adapter's query() must resolve to an array of rows.");
  };
}

/** Runs a transaction whose `body` must call `begun` within `limitMs`. A later call throws. */
async function transact(
  adapter: TransactionAdapter,
  limitMs: number,
  body: (tx: unknown, begun: () => void) => Promise<void>,
): Promise<void> {
  let entered = false;
  let isTooLate = false;
  let ended!: Promise<unknown>;
  const beginning = new Promise<unknown>((resolve, reject) => {
    ended = adapter.transaction(async (tx) => {
      if (entered) throw new Error('The transaction adapter must not repeat a transaction.');
      entered = true;
      await body(tx, () => {
        if (isTooLate) throw new Error('The transaction began too late.');
        resolve(undefined);
      });
    });
    ended.then(resolve, reject);
  });
  await within(limitMs, 'PostgreSQL', beginning).finally(() => (isTooLate = true));
  await ended;
}

export class PostgresTransactions implements Transactions {
  storeTimeoutMs = 5000;
  private readonly slots: Slots;
  private readonly finder: ClientFinder;

  constructor(
    private readonly options: PostgresBackendOptions,
    private readonly names: Names,
    private readonly queue: BatchQueue,
  ) {
    const { pool } = options;
    // One connection stays free for claims and renewals.
    if (!SHARED.has(pool))
      SHARED.set(pool, [new Slots(pool.options.max - 1), new ClientFinder(pool)]);
    [this.slots, this.finder] = SHARED.get(pool)!;
  }

  check(): void {
    const { max } = this.options.pool.options;
    if (max >= 2) return;
    throw new Error(
      `The pool's max is ${max}. Give it at least 2 connections: one stays free for claims and renewals.`,
    );
  }

  async run(isolation: IsolationLevel | undefined, body: Work): Promise<void> {
    const { names, finder, queue, storeTimeoutMs } = this;
    const { pool, adapter: library, transactionStallMs = 30_000 } = this.options;
    const level = isolation ? `ISOLATION LEVEL ${isolation}` : '';
    const plain = { begin: `BEGIN ${level}`, beginMs: storeTimeoutMs, endMs: queue.patienceMs };
    const adapter = library ?? pgAdapter(pool, plain, () => Boolean(watch?.ended));
    const failUnlessIn = (id: string): string =>
      `SELECT ${names.of('guard')}() WHERE ${CURRENT_ID} IS DISTINCT FROM '${id}'`;
    /** The server's id of the transaction. */
    let id: string | undefined;
    /** Absent if the client under the transaction is out of reach. */
    let watch: EndWatch | undefined;
    let hasLeft = false;

    await this.slots.take(transactionStallMs);
    try {
      await transact(adapter, storeTimeoutMs, async (tx, begun) => {
        const query = queryIn(adapter, tx);
        if (library && level) await library.query(tx, `SET TRANSACTION ${level}`, []);
        finder.include(await adapter.client?.(tx));
        id = await finder.find(
          (token) => query(`SELECT '${token}'::text AS token, ${names.of('open')}() AS value`),
          (client, [, opened]) => (watch = new EndWatch(client, failUnlessIn(opened!))),
        );
        if (!(watch?.heard ?? finder.heardRows)) {
          watch?.stop();
          throw new Error(DRIVER_NOT_HEARD);
        }
        try {
          begun();
          await this.work(body, tx, query, id!);
          watch?.stop();
        } catch (error) {
          // Also waits for queries that the work did not await. It fails in an aborted transaction.
          hasLeft = id !== (await query(`SELECT ${CURRENT_ID} AS value`).catch(() => id));
          if (watch) watch.rollingBack = true;
          throw error;
        }
      });
      // The libraries do not say when PostgreSQL has answered their COMMIT with ROLLBACK.
      if (library && (await queue.ask({ action: 'outcome', id: id! })) !== 'committed') {
        throw new Error('PostgreSQL did not commit the transaction.');
      }
    } catch (cause) {
      // Without a watch, nothing tells what the work sent after it had left.
      if (watch?.mayHaveCommitted ?? hasLeft) {
        throw new TransactionEscaped(`${ENDED} Its writes may have been committed.`, { cause });
      }
      throw watch?.ended ? new Error(ENDED, { cause }) : cause;
    } finally {
      watch?.stop();
      this.slots.giveBack();
    }
  }

  /** Resolves only if the save ran in the transaction `id`. */
  private async work(body: Work, tx: unknown, query: Query, id: string): Promise<void> {
    const commitWithinMs = String(this.storeTimeoutMs);
    let saveRan = false;
    const save = async (routine: 'save' | 'append', values: unknown[]): Promise<boolean> => {
      // In another transaction the save would fail, and hide which one that is.
      const sql = `SELECT CASE WHEN ${CURRENT_ID} = $1 THEN ${this.names.of(routine)}($2, $3, $4, $5, $6) ELSE 'left' END AS value`;
      const answer = await query(sql, [id, ...values]);
      if (answer === 'left') throw new Error(ENDED);
      saveRan = true;
      return answer !== undefined;
    };
    await body({
      tx,
      finish: (record, owner, result, restartTtl = false) =>
        save('save', [record, owner, result, commitWithinMs, restartTtl]),
      append: (record, from, to, text) =>
        save('append', [record, from, Buffer.from(text), commitWithinMs, to]),
    });
    if (!saveRan) throw new Error('A transaction commits only together with a result.');
  }
}
