import type { OpenTransaction, TransactionLimit, Transactions } from '../../core/backend.js';
import type { SqlIsolation } from '../../core/transaction-types.js';
import type { Slots } from '../shared/slots.js';
import { slotsFor } from '../sql/pool-slots.js';
import { announceCommit, checkPoolSize, NO_RESULT, runIn, transact } from '../sql/transact.js';
import { DEFAULT_STALL_MS } from '../sql/transaction-adapter.js';
import type { Body, TransactionAdapter, TransactionOptions } from '../sql/transaction-adapter.js';
import { breakOff } from './break-off.js';
import type { MysqlCarrier } from './carrier.js';
import { watchingForEnd } from './end-watch.js';
import { mysql2Adapter } from './mysql2-adapter.js';
import { cut, poolOf, SERVER, sizeOfPool, type Connection } from './pool.js';
import type { Variables } from './server-check.js';
import { XaTransaction } from './xa-transaction.js';

export class MysqlTransactions implements Transactions {
  storeTimeoutMs = 5000;
  /** Set at start-up. */
  variables: Variables = {};
  warn: (message: string) => void = () => undefined;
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
    const { adapter, transactionStallMs = DEFAULT_STALL_MS } = this.options;
    const level = isolation ?? levelOf(adapter);
    await this.slots.take(transactionStallMs, limit?.signal);
    const tx = await this.runOnConnection(level, body, limit).finally(() => this.slots.giveBack());
    await announceCommit(adapter, tx, this);
  }

  /** Resolves to the library's transaction, once that has committed. */
  private async runOnConnection(
    isolation: string | undefined,
    body: Body<OpenTransaction>,
    limit: TransactionLimit | undefined,
  ): Promise<unknown> {
    const { carrier, storeTimeoutMs, variables } = this;
    const isInLibrary = this.options.adapter !== undefined;
    let tx: unknown;
    /** Set while the connection is this transaction's, unless it is out of reach. */
    let client: Connection | undefined;
    let ended: Promise<void>;
    let brokenOff: Promise<void> | undefined;
    const xa: XaTransaction = new XaTransaction((sql) => runIn(adapter, tx, sql), {
      tables: carrier.tables,
      variables,
      isInLibrary,
      workMs: (limit?.withinMs ?? Infinity) + storeTimeoutMs,
      commitMs: storeTimeoutMs,
    });
    const adapter = this.options.adapter ?? mysql2Adapter(carrier.pool, storeTimeoutMs, xa);
    const onAbort = (): void => {
      brokenOff = breakOff(carrier, { xa, client, ended }, storeTimeoutMs);
    };

    const workAndEnd = async (begun: () => void): Promise<void> => {
      try {
        await xa.begin(isolation);
        adapter.confine?.(tx);
        begun();
        limit?.signal.addEventListener('abort', onAbort);
        const flush = adapter.flush?.bind(adapter, tx);
        const work = (): Promise<void> => body({ tx, flush, ...xa.writes });
        await (client ? watchingForEnd(client, isInLibrary, work) : xa.countingEnds(work));
        if (!xa.hasSaved) throw new Error(NO_RESULT);
        await xa.close();
      } catch (error) {
        await xa.rollBack(error);
        throw error;
      }
      await xa.commit();
    };

    try {
      await transact(
        adapter,
        { server: SERVER, withinMs: storeTimeoutMs },
        async (given, begun) => {
          tx = given;
          client = (await adapter.client?.(tx)) as Connection | undefined;
          await (ended = workAndEnd(begun)).finally(async () => {
            limit?.signal.removeEventListener('abort', onAbort);
            // A KILL that is on its way must not find the connection with its next user.
            await brokenOff;
            if (client && !xa.isClean) cut(client);
            client = undefined;
          });
        },
      );
    } finally {
      // Only a beginning that hangs leaves the connection here.
      if (client) cut(client);
    }
    return tx;
  }
}

/** The library's own level in SQL. Prisma writes `ReadCommitted`. */
const levelOf = (adapter: TransactionAdapter | undefined): string | undefined =>
  adapter?.defaultIsolation?.()?.replace(/([a-z])([A-Z])/, '$1 $2');
