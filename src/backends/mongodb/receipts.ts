import type { ClientSession, Document } from 'mongodb';
import { NOW, type Commands } from './commands.js';
import type { Pending } from './documents.js';
import { codeOf, DUPLICATE_KEY, TIME_LIMIT_PASSED } from './errors.js';
import { CHECK_AFTER_MS } from './parts.js';

/** How long a write waits for an open transaction before it goes back to the queue. */
const SHORT_WAIT_MS = 50;
/** Long enough that only an open transaction, and no busy server, makes a write wait it out. */
const SURE_WAIT_MS = 1000;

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

  /** Whether the transaction has committed, or `undefined` if that is not known. Never waits. */
  async read(receipt: string): Promise<boolean | undefined> {
    const query = { filter: { _id: receipt } };
    const [found] = await this.commands.find<{ committed: boolean }>(this.collection, query);
    return found?.committed;
  }

  /** Like `read`, but finds out about a rollback too. A transaction that has stalled is ended. */
  async establish(pending: Pending, now: number): Promise<boolean | undefined> {
    const { receipt, savedAt } = pending;
    const known = await this.read(receipt);
    if (known !== undefined) return known;
    if (await this.hasEnded(receipt, SHORT_WAIT_MS)) return this.read(receipt);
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
    } catch (error) {
      if (codeOf(error) === TIME_LIMIT_PASSED) return false;
      if (codeOf(error) !== DUPLICATE_KEY) throw error;
    }
    return true;
  }

  private insertion(receipt: string, committed: boolean): Document {
    const fields = { committed, checkAt: { $add: [NOW, CHECK_AFTER_MS] } };
    const u = [{ $replaceWith: { $cond: ['$checkAt', '$$ROOT', fields] } }];
    return { update: this.collection, updates: [{ q: { _id: receipt }, u, upsert: true }] };
  }
}
