import type { Pool } from 'pg';
import {
  TransactionEscaped,
  type IsolationLevel,
  type OpenTransaction,
  type Transactions,
} from '../../core/backend.js';
import type { BatchQueue } from './batch-queue.js';
import { ClientFinder } from './client-finder.js';
import type { Names } from './names.js';
import { openWithAdapter } from './open-with-adapter.js';
import { openWithPg, type Opener, type Session } from './open-with-pg.js';
import { Slots } from './slots.js';
import type { TransactionAdapter } from './transaction-adapter.js';

type Body = (transaction: OpenTransaction) => Promise<void>;

/** Backends on one pool share its connections, and so its slots. */
const SLOTS = new WeakMap<Pool, Slots>();

const CURRENT_ID = 'txid_current_if_assigned()::text';
const ENDED =
  'The work ended its transaction itself. Nest with a savepoint, not with COMMIT or ROLLBACK.';

export class PostgresTransactions implements Transactions {
  storeTimeoutMs = 5000;
  private readonly slots: Slots;
  private readonly opener: () => Opener;

  constructor(
    private readonly pool: Pool,
    private readonly names: Names,
    queue: BatchQueue,
    adapter: TransactionAdapter | undefined,
    private readonly stallMs: number,
  ) {
    // One connection stays free for claims and renewals.
    this.slots = SLOTS.get(pool) ?? new Slots(pool.options.max - 1);
    SLOTS.set(pool, this.slots);
    const finder = adapter && new ClientFinder(pool);
    this.opener = finder
      ? () => openWithAdapter(adapter, finder, queue, this.storeTimeoutMs)
      : () => openWithPg(pool, this.storeTimeoutMs, queue.patienceMs);
  }

  check(): void {
    const { max } = this.pool.options;
    if (max >= 2) return;
    throw new Error(
      `The pool's max is ${max}. Give it at least 2 connections: one stays free for claims and renewals.`,
    );
  }

  async run(isolation: IsolationLevel | undefined, body: Body): Promise<void> {
    const setUp = isolation ? [`SET TRANSACTION ISOLATION LEVEL ${isolation}`] : [];
    let watch: Session['watch'];
    let hasLeft = false;

    await this.slots.take(this.stallMs);
    try {
      await this.opener()(setUp, `${this.names.of('open')}()`, async (session) => {
        ({ watch } = session);
        try {
          await this.work(session, body);
          watch?.stop();
        } catch (error) {
          // Also waits for queries that the work did not await. It fails in an aborted transaction.
          const id = await session.query(`SELECT ${CURRENT_ID} AS value`).catch(() => session.id);
          hasLeft = id !== session.id;
          watch?.expectRollback();
          throw error;
        }
      });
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

  /** Resolves only if the save ran in the transaction that was opened. */
  private async work({ tx, id, watch, query }: Session, body: Body): Promise<void> {
    const { names } = this;
    watch?.start(`SELECT ${names.of('guard')}() WHERE ${CURRENT_ID} IS DISTINCT FROM '${id}'`);
    // In another transaction the save would fail, and hide which one that is.
    const save = `SELECT CASE WHEN ${CURRENT_ID} = $1 THEN ${names.of('save')}($2, $3, $4, $5, $6) ELSE 'left' END AS value`;
    let saveRan = false;
    await body({
      tx,
      finish: async (recordId, owner, result, restartTtl = false) => {
        const commitWithinMs = String(this.storeTimeoutMs);
        const answer = await query(save, [id, recordId, owner, result, commitWithinMs, restartTtl]);
        if (answer === 'left') throw new Error(ENDED);
        saveRan = true;
        return answer !== undefined;
      },
    });
    if (!saveRan) throw new Error('A transaction commits only together with a result.');
  }
}
