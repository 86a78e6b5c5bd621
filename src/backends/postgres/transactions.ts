import type { Pool } from 'pg';
import type { IsolationLevel, OpenTransaction, Transactions } from '../../core/backend.js';
import type { BatchQueue } from './batch-queue.js';
import type { Names } from './names.js';
import { openWithAdapter } from './open-with-adapter.js';
import { openWithPg } from './open-with-pg.js';
import { Slots } from './slots.js';
import type { TransactionAdapter } from './transaction-adapter.js';

/** Backends on one pool share its connections, and so its slots. */
const SLOTS = new WeakMap<Pool, Slots>();

export class PostgresTransactions implements Transactions {
  storeTimeoutMs = 5000;
  private readonly slots: Slots;
  private readonly guardStatement: string;
  private readonly saveStatement: string;

  constructor(
    private readonly pool: Pool,
    names: Names,
    private readonly queue: BatchQueue,
    private readonly adapter: TransactionAdapter | undefined,
    private readonly stallMs: number,
  ) {
    // One connection stays free for claims and renewals.
    this.slots = SLOTS.get(pool) ?? new Slots(pool.options.max - 1);
    SLOTS.set(pool, this.slots);
    this.guardStatement = `DECLARE idempotency_guard CURSOR WITH HOLD FOR SELECT ${names.of('guard')}()`;
    this.saveStatement = `SELECT ${names.of('save')}($1, $2, $3, $4, $5) AS saved`;
  }

  check(): void {
    const { max } = this.pool.options;
    if (max >= 2) return;
    throw new Error(
      `The pool's max is ${max}. Give it at least 2 connections: one stays free for claims and renewals.`,
    );
  }

  async run(
    isolation: IsolationLevel | undefined,
    body: (transaction: OpenTransaction) => Promise<void>,
  ): Promise<void> {
    const { adapter, queue, storeTimeoutMs } = this;
    const open = adapter
      ? openWithAdapter(adapter, queue, storeTimeoutMs)
      : openWithPg(this.pool, { beginMs: storeTimeoutMs, endMs: queue.patienceMs });
    const setUp = isolation ? [`SET TRANSACTION ISOLATION LEVEL ${isolation}`] : [];

    await this.slots.take(this.stallMs);
    try {
      await open([...setUp, this.guardStatement], (session) =>
        body({
          tx: session.tx,
          finish: async (id, owner, result, restartTtl = false) => {
            const parameters = [id, owner, result, String(storeTimeoutMs), restartTtl];
            return (await session.save(this.saveStatement, parameters)) !== undefined;
          },
        }),
      );
    } finally {
      this.slots.giveBack();
    }
  }
}
