import type { ClientSession, Document } from 'mongodb';
import { NOW, type Commands } from './commands.js';
import type { Pending } from './documents.js';
import { codeOf, TIME_LIMIT_PASSED } from './errors.js';
import { CHECK_AFTER_MS } from './parts.js';

/** How long a write waits for an open transaction before it goes back to the queue. */
const SHORT_WAIT_MS = 50;
/** Long enough that only an open transaction, and no busy server, makes a write wait it out. */
const SURE_WAIT_MS = 1000;

interface Receipt {
  readonly _id: string;
  readonly committed: boolean;
}

/**
 * Tells whether a transaction has committed. Each inserts a receipt as its first write, so that the
 * receipt exists exactly if it has. To learn of a rollback, somebody else inserts a receipt that
 * says so under the same id, which the server holds up while the transaction is open.
 */
export class Receipts {
  /** The receipts of the stalled transactions that are being ended. */
  private readonly ending = new Set<string>();

  constructor(
    private readonly commands: Commands,
    private readonly collection: string,
    /** The collection of the records whose saves are pending. */
    private readonly records: string,
  ) {}

  async issue(receipt: string, session: ClientSession): Promise<void> {
    // An upsert, because an insert cannot use the server's clock.
    const u = [{ $set: { committed: true, checkAt: { $add: [NOW, CHECK_AFTER_MS] } } }];
    const updates = [{ q: { _id: receipt }, u, upsert: true }];
    await this.commands.run({ update: this.collection, updates }, { session });
  }

  /** Whether each transaction has committed, for those of which that is known. Never waits. */
  async read(receipts: string[]): Promise<Map<string, boolean>> {
    if (receipts.length === 0) return new Map();
    const query = { filter: { _id: { $in: receipts } } };
    const found = await this.commands.find<Receipt>(this.collection, query);
    return new Map(found.map(({ _id, committed }) => [_id, committed]));
  }

  /** Like `read`, but finds out about a rollback too. A transaction that has stalled is ended. */
  async establish({ receipt, savedAt }: Pending, now: number): Promise<boolean | undefined> {
    if (await this.hasEnded(receipt, now, SHORT_WAIT_MS)) {
      return (await this.read([receipt])).get(receipt);
    }
    if (now - savedAt > this.commands.limitMs() && !this.ending.has(receipt)) {
      this.ending.add(receipt);
      const forget = (): boolean => this.ending.delete(receipt);
      this.endStalled(receipt, now).then(forget, forget);
    }
    return undefined;
  }

  /** Rolls the session's transaction back, even in mid-query. */
  async kill(session: Document): Promise<void> {
    await this.commands.run({ killSessions: [session] });
  }

  /** The server would keep the transaction of a process that has died for a minute. */
  private async endStalled(receipt: string, now: number): Promise<void> {
    if (await this.hasEnded(receipt, now, SURE_WAIT_MS)) return;
    const query = { filter: { 'pending.receipt': receipt }, projection: { 'pending.session': 1 } };
    // Read anew, because an ordinary read gives the session's UUID as bytes, which the server refuses.
    const [record] = await this.commands.find<{ pending: Pending }>(this.records, query, {
      promoteBuffers: false,
    });
    if (record) await this.kill(record.pending.session);
  }

  /**
   * Needs no majority, whose wait would pass for the transaction's: `read` sees only what has one.
   * It must be an insert. An upsert that is held up ignores `maxTimeMS` and keeps one of the server's
   * few places for writers, so that some dozens of them stop every write on the server.
   */
  private async hasEnded(receipt: string, now: number, maxTimeMS: number): Promise<boolean> {
    const documents = [{ _id: receipt, committed: false, checkAt: now + CHECK_AFTER_MS }];
    try {
      await this.commands.run({
        insert: this.collection,
        documents,
        writeConcern: { w: 1 },
        maxTimeMS,
      });
      return true;
    } catch (error) {
      if (codeOf(error) === TIME_LIMIT_PASSED) return false;
      throw error;
    }
  }
}
