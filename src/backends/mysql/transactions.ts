import type {
  BackendContext,
  OpenTransaction,
  TransactionLimit,
  Transactions,
} from '../../core/backend.js';
import type { SqlIsolation } from '../../core/transaction-types.js';
import type { Slots } from '../shared/slots.js';
import { slotsFor } from '../sql/pool-slots.js';
import {
  announceCommit,
  checkPoolSize,
  ENDED,
  NO_RESULT,
  runIn,
  transact,
} from '../sql/transact.js';
import { DEFAULT_STALL_MS } from '../sql/transaction-adapter.js';
import type { Body, TransactionAdapter, TransactionOptions } from '../sql/transaction-adapter.js';
import type { MysqlCarrier } from './carrier.js';
import { watchForEnd } from './end-watch.js';
import { mysql2Adapter } from './mysql2-adapter.js';
import { cut, poolOf, SERVER, sizeOfPool, type Connection } from './pool.js';
import type { Variables } from './server-check.js';
import { withSideSession } from './side-pool.js';
import { outwait } from './slow-commits.js';
import { XaTransaction } from './xa-transaction.js';

export class MysqlTransactions implements Transactions {
  storeTimeoutMs = 5000;
  /** Set at start-up. */
  variables: Variables = {};
  warn: BackendContext['warn'] = () => undefined;
  private readonly slots: Slots;

  constructor(
    private readonly options: TransactionOptions<TransactionAdapter>,
    private readonly carrier: MysqlCarrier,
  ) {
    this.slots = slotsFor(carrier.pool, poolOf(options.adapter?.driverPool?.()), sizeOfPool);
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
    const tx = await this.runOnConnection(isolation, body, limit).finally(() =>
      this.slots.giveBack(),
    );
    await announceCommit(this.options.adapter, tx, this);
  }

  /** Resolves to the `tx` that has committed. */
  private async runOnConnection(
    isolation: SqlIsolation | undefined,
    body: Body<OpenTransaction>,
    limit: TransactionLimit | undefined,
  ): Promise<unknown> {
    const { carrier, storeTimeoutMs, variables } = this;
    const isInLibrary = this.options.adapter !== undefined;
    let tx: unknown;
    /** Set while the connection is this transaction's, unless it is out of reach. */
    let client: Connection | undefined;
    const xa: XaTransaction = new XaTransaction((sql) => runIn(adapter, tx, sql), {
      tables: carrier.tables,
      variables,
      isInLibrary,
      workMs: (limit?.withinMs ?? Infinity) + storeTimeoutMs,
      commitMs: storeTimeoutMs,
    });
    const adapter = this.options.adapter ?? mysql2Adapter(carrier.pool, storeTimeoutMs, xa);

    const inTransaction = async (begun: () => void): Promise<void> => {
      await xa.begin(isolation ?? levelOf(adapter));
      adapter.confine?.(tx);
      begun();
      const flush = adapter.flush?.bind(adapter, tx);
      await doWork(() => body({ tx, flush, ...xa.writes }), client, isInLibrary);
      if (!xa.hasSaved) throw new Error(NO_RESULT);
      await xa.close();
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
    return tx;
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

/** The library's own level in SQL. Prisma writes `ReadCommitted`. */
const levelOf = (adapter: TransactionAdapter): string | undefined =>
  adapter.defaultIsolation?.()?.replace(/([a-z])([A-Z])/, '$1 $2');

/** Rejects if the work has tried to end its transaction, even if it swallowed the server's refusal. */
async function doWork(
  work: () => Promise<void>,
  client: Connection | undefined,
  isInLibrary: boolean,
): Promise<void> {
  let hasTriedToEnd = false;
  const stopWatching =
    client &&
    watchForEnd(client, () => {
      hasTriedToEnd = true;
      // Knex takes a refused COMMIT for the end, and would lend the open transaction to others.
      if (isInLibrary) cut(client);
    });
  await work().finally(stopWatching);
  if (hasTriedToEnd) throw new Error(ENDED);
}
