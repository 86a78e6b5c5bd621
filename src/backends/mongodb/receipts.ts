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
  constructor(
    private readonly commands: Commands,
    private readonly collection: string,
  ) {}

  async issue(receipt: string, session: ClientSession): Promise<void> {
    await this.commands.run(this.insertion(receipt, true), session);
  }

  /** Whether each transaction has committed, for those of which that is known. Never waits. */
  async read(receipts: string[]): Promise<Map<string, boolean>> {
    if (receipts.length === 0) return new Map();
    const query = { filter: { _id: { $in: receipts } } };
    const found = await this.commands.find<Receipt>(this.collection, query);
    return new Map(found.map(({ _id, committed }) => [_id, committed]));
  }

  /** Like `read`, but finds out about a rollback too. A transaction that has stalled is ended. */
  async establish(pending: Pending, now: number): Promise<boolean | undefined> {
    const { receipt, savedAt } = pending;
    if (await this.hasEnded(receipt, SHORT_WAIT_MS)) {
      return (await this.read([receipt])).get(receipt);
    }
    if (now - savedAt > this.commands.limitMs()) void this.endStalled(pending).catch(() => null);
    return undefined;
  }

  /** Rolls the session's transaction back, even in mid-query. */
  async kill(session: Document): Promise<void> {
    await this.commands.run({ killSessions: [session] });
  }

  /** The server would keep the transaction of a process that has died for a minute. */
  private async endStalled({ receipt, session }: Pending): Promise<void> {
    if (!(await this.hasEnded(receipt, SURE_WAIT_MS))) await this.kill(session);
  }

  /** Needs no majority, whose wait would pass for the transaction's: `read` sees only what has one. */
  private async hasEnded(receipt: string, maxTimeMS: number): Promise<boolean> {
    try {
      const command = this.insertion(receipt, false);
      await this.commands.run({ ...command, writeConcern: { w: 1 }, maxTimeMS });
      return true;
    } catch (error) {
      if (codeOf(error) === TIME_LIMIT_PASSED) return false;
      throw error;
    }
  }

  private insertion(receipt: string, committed: boolean): Document {
    const fields = { committed, checkAt: { $add: [NOW, CHECK_AFTER_MS] } };
    const u = [{ $replaceWith: { $cond: ['$checkAt', '$$ROOT', fields] } }];
    return { update: this.collection, updates: [{ q: { _id: receipt }, u, upsert: true }] };
  }
}
