import { randomUUID } from 'node:crypto';
import type { ClientSession, MongoClient } from 'mongodb';
import { TransactionEscaped } from '../../core/backend.js';
import type { OpenTransaction, TransactionLimit, Transactions } from '../../core/backend.js';
import { clock, sleep, within } from '../../core/clock.js';
import { oncePerTurn } from '../../core/end-of-turn.js';
import type { RecordOperation } from '../shared/operations.js';
import type { Request } from './change.js';
import { Commands, DURABLE, SERVER } from './commands.js';
import type { RecordDocument } from './documents.js';
import { codeOf, TRANSACTION_COMMITTED } from './errors.js';
import { ENDED_BY_WORK, LentSession } from './lent-session.js';
import { joining, type MongooseInstance } from './mongoose.js';
import type { Records } from './records.js';

const COMMIT_PAUSE_MS = 50;
/** Keeps a command far below the limit of 16 MB. */
const CONCLUDED_AT_ONCE = 100;
const NO_TRANSACTIONS =
  'This MongoDB is a standalone server, which has none. Start it with --replSet and run rs.initiate(): a replica set of one member will do.';

/** Resolves to the record with its pending save, or to `false`. */
type Save = (request: Request) => Promise<unknown>;

/** Keeps the driver from lending the session's id again, which a late kill would hit. */
function retire(session: ClientSession): void {
  session.serverSession.isDirty = true;
}

/**
 * A transaction fails if it writes a document that has changed since it began, as a record does with
 * each renewal. So it never writes the record. It inserts a receipt, and its save is put on the
 * record from outside, as pending. No other write counts on the record until the receipt tells
 * whether that save has committed.
 */
export class MongoTransactions implements Transactions {
  readonly isolations = ['snapshot'];
  mongoose: MongooseInstance | undefined;
  private isStandalone = false;
  private isNeeded = false;
  private readonly admin: Commands;
  /** Records whose finish has committed, and is still stored as pending. */
  private readonly finished: RecordDocument[] = [];
  private readonly concludeSoon = oncePerTurn(() => {
    while (this.finished.length > 0) {
      this.records
        .conclude(this.finished.splice(0, CONCLUDED_AT_ONCE), true)
        .catch(() => undefined);
    }
  });

  constructor(
    private readonly client: MongoClient,
    private readonly records: Records,
    private readonly save: Save,
  ) {
    this.admin = new Commands(() => client.db('admin'), records.commands.limitMs);
  }

  allowsNotes(): boolean {
    return true;
  }

  check(): void {
    this.isNeeded = true;
    if (this.isStandalone) throw new Error(NO_TRANSACTIONS);
  }

  /** Routes are checked before the backend starts, when nothing is known of the server yet. */
  noteServer(isStandalone: boolean): void {
    this.isStandalone = isStandalone;
    if (!isStandalone || !this.isNeeded) return;
    throw new Error(`A route or a method asks for a transaction. ${NO_TRANSACTIONS}`);
  }

  async run(
    _isolation: unknown,
    body: (transaction: OpenTransaction) => Promise<void>,
    limit?: TransactionLimit,
  ): Promise<void> {
    const session = this.client.startSession({ causalConsistency: false });
    const lent = new LentSession(session);
    const transaction = { receipt: randomUUID(), session: session.id! };
    let saved: RecordDocument | undefined;
    let hasAskedToSave = false;
    const save = async (operation: RecordOperation): Promise<boolean> => {
      lent.takeBack();
      if (lent.wasEndedByWork) throw new Error(ENDED_BY_WORK);
      hasAskedToSave = true;
      saved = ((await this.save({ ...operation, transaction })) as RecordDocument) || undefined;
      return saved !== undefined;
    };
    const open: OpenTransaction = {
      tx: lent.tx,
      finish: (id, owner, result, restartTtl = false) =>
        save({ action: 'finish', id, owner, result, restartTtl }),
      append: (id, owner, newOwner, text) =>
        save({ action: 'append', id, owner, newOwner, text, leaseMs: 0 }),
    };
    let killed: Promise<void> | undefined;
    const giveUp = (): void => {
      lent.takeBack();
      killed = this.kill(session);
    };
    limit?.signal.addEventListener('abort', giveUp);

    try {
      session.startTransaction({
        readConcern: { level: 'snapshot' },
        writeConcern: DURABLE,
        readPreference: 'primary',
      });
      await this.records.receipts.issue(transaction.receipt, session);
      await joining(this.mongoose, lent.tx, () => body(open));
      await this.commit(session, limit?.signal);
      lent.noteCommit();
      // Readers see the save already, and the next write applies it. None follows a finish.
      if (saved?.pending?.next.finished) {
        this.finished.push(saved);
        this.concludeSoon();
      }
    } catch (cause) {
      lent.takeBack();
      await killed;
      const hasCommitted = await this.rollBack(session);
      // The record may still name the session, and another process may take it for stalled.
      if (hasAskedToSave) retire(session);
      // A commit that landed without a confirmation has the save, and the record will show it.
      if (!hasCommitted || saved) throw cause;
      throw new TransactionEscaped(`${ENDED_BY_WORK} Its writes have been committed.`, { cause });
    } finally {
      limit?.signal.removeEventListener('abort', giveUp);
      // This waits for a server if the transaction could not be ended.
      session.endSession().catch(() => undefined);
    }
  }

  /** A commit may be asked for any number of times, also of a new primary. */
  private async commit(session: ClientSession, signal: AbortSignal | undefined): Promise<void> {
    const giveUpAt = clock.now() + this.admin.limitMs();
    for (; ; await sleep(COMMIT_PAUSE_MS)) {
      try {
        return await within(
          Math.max(giveUpAt - clock.now(), 1),
          SERVER,
          session.commitTransaction(),
        );
      } catch (error) {
        const { errorLabels = [] } = error as { errorLabels?: string[] };
        const isUnknown = errorLabels.includes('UnknownTransactionCommitResult');
        if (!isUnknown || signal?.aborted || clock.now() >= giveUpAt) throw error;
      }
    }
  }

  /**
   * Resolves to `true` if the transaction turns out to have committed. The driver's own method would
   * hide that, and sends nothing after a commit that has failed.
   */
  private async rollBack(session: ClientSession): Promise<boolean> {
    try {
      await this.admin.run({ abortTransaction: 1 }, { session });
      return false;
    } catch (error) {
      return codeOf(error) === TRANSACTION_COMMITTED;
    }
  }

  /** A rollback would wait for a query that is running in the transaction. */
  private async kill(session: ClientSession): Promise<void> {
    retire(session);
    await this.records.receipts.kill(session.id!).catch(() => undefined);
  }
}
