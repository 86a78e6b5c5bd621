import type { OpenTransaction, TransactionLimit, Transactions } from '../../core/backend.js';
import type { SqlIsolation } from '../../core/transaction-types.js';
import { Slots } from '../shared/slots.js';
import { checkPoolSize, ENDED, NO_RESULT, runIn, transact } from '../sql/transact.js';
import { DEFAULT_STALL_MS } from '../sql/transaction-adapter.js';
import type { Body, TransactionAdapter, TransactionOptions } from '../sql/transaction-adapter.js';
import type { MysqlCarrier } from './carrier.js';
import { watchForEnd } from './end-watch.js';
import { mysql2Adapter } from './mysql2-adapter.js';
import { cut, SERVER, type Connection, type Pool } from './pool.js';
import type { Variables } from './server-check.js';
import { withSideSession } from './side-pool.js';
import { outwait } from './slow-commits.js';
import { XaTransaction } from './xa-transaction.js';

/** Backends on one pool share its connections, and so its slots. */
const SLOTS = new WeakMap<Pool, Slots>();

export class MysqlTransactions implements Transactions {
  storeTimeoutMs = 5000;
  /** Set at start-up. */
  variables: Variables = {};
  private readonly slots: Slots;

  constructor(
    private readonly options: TransactionOptions<TransactionAdapter>,
    private readonly carrier: MysqlCarrier,
  ) {
    // One connection stays free for claims and renewals.
    if (!SLOTS.has(carrier.pool)) SLOTS.set(carrier.pool, new Slots(carrier.poolSize - 1));
    this.slots = SLOTS.get(carrier.pool)!;
  }

  check(): void {
    checkPoolSize('connectionLimit', this.carrier.poolSize);
  }

  async run(
    isolation: SqlIsolation | undefined,
    body: Body<OpenTransaction>,
    limit?: TransactionLimit,
  ): Promise<void> {
    await this.slots.take(this.options.transactionStallMs ?? DEFAULT_STALL_MS, limit?.signal);
    try {
      await this.runOnConnection(isolation, body, limit);
    } finally {
      this.slots.giveBack();
    }
  }

  private async runOnConnection(
    isolation: SqlIsolation | undefined,
    body: Body<OpenTransaction>,
    limit: TransactionLimit | undefined,
  ): Promise<void> {
    const { carrier, storeTimeoutMs, variables } = this;
    let tx: unknown;
    /** Set while the connection is this transaction's, unless it is out of reach. */
    let client: Connection | undefined;
    const xa: XaTransaction = new XaTransaction((sql) => runIn(adapter, tx, sql), {
      tables: carrier.tables,
      variables,
      isInLibrary: this.options.adapter !== undefined,
      workMs: (limit?.withinMs ?? Infinity) + storeTimeoutMs,
      commitMs: storeTimeoutMs,
    });
    const adapter = this.options.adapter ?? mysql2Adapter(carrier.pool, storeTimeoutMs, xa);

    const inTransaction = async (begun: () => void): Promise<void> => {
      await xa.begin(isolation);
      adapter.confine?.(tx);
      begun();
      await doWork(() => body({ tx, ...xa.writes }), client);
      if (!xa.hasSaved) throw new Error(NO_RESULT);
    };

    await transact(adapter, { server: SERVER, withinMs: storeTimeoutMs }, async (given, begun) => {
      tx = given;
      client = (await adapter.client?.(tx)) as Connection | undefined;
      let brokenOff: Promise<void> | undefined;
      const ended = inTransaction(begun).then(
        () => xa.commit(),
        async (error: unknown) => {
          // A KILL that is on its way must not find the connection with its next user.
          await brokenOff;
          await xa.rollBack(error);
          throw error;
        },
      );
      const onAbort = (): void => void (brokenOff = this.breakOff(xa, client, ended));
      limit?.signal.addEventListener('abort', onAbort);
      await ended.finally(async () => {
        limit?.signal.removeEventListener('abort', onAbort);
        await brokenOff;
        if (client && !xa.isClean) cut(client);
        client = undefined;
      });
    }).catch((error: unknown) => {
      // Only a beginning that hangs leaves the connection here.
      if (client) cut(client);
      throw error;
    });
  }

  /** Ends a transaction that may be in the middle of a query. Never rejects. */
  private async breakOff(
    xa: XaTransaction,
    client: Connection | undefined,
    ended: Promise<void>,
  ): Promise<void> {
    const { carrier } = this;
    const withItsSession = <T>(
      use: (id: number, kill: () => Promise<unknown>) => T,
    ): Promise<T | undefined> =>
      withSideSession(carrier.pool, this.storeTimeoutMs, async (side) => {
        const [[found]] = (await side.readText(`SELECT IS_USED_LOCK(${xa.name}) LIMIT 1`)) as [
          [string],
        ];
        const id = Number(found);
        return id ? use(id, () => side.write(`KILL CONNECTION ${id}`)) : undefined;
      }).catch(() => undefined);

    xa.isOver = true;
    if (xa.isCommitting) {
      const id = await withItsSession((found) => found);
      if (id) await outwait(carrier.pool, id, ended, () => carrier.stopped);
      if (xa.isClean) return;
    }
    if (client) cut(client);
    // A session keeps its locks until its query ends, and only then sees that the client has gone.
    await withItsSession((_id, kill) => kill());
  }
}

/** Rejects if the work has tried to end its transaction, even if it swallowed the server's refusal. */
async function doWork(work: () => Promise<void>, client: Connection | undefined): Promise<void> {
  let hasTriedToEnd = false;
  const stopWatching = client && watchForEnd(client, () => (hasTriedToEnd = true));
  await work().finally(stopWatching);
  if (hasTriedToEnd) throw new Error(ENDED);
}
