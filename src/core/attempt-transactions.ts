import { TransactionEscaped, type OpenTransaction } from './backend.js';
import { isAcceptance, type Answer } from './ending.js';
import type { Result } from './format/result.js';
import type { Grant } from './grant.js';
import { HeldTransaction } from './held-transaction.js';
import type { Policy } from './policy.js';
import { TooLate, type WayIn } from './way-in.js';

/** What transactions need of their attempt. */
export interface TransactionOwner {
  readonly grant: Grant;
  /** Takes no more entries, and resolves when the owner token is final. */
  closeJournal(): Promise<unknown> | undefined;
  loseLease(): void;
  /** Aborts the work's signal. */
  abortWork(reason: Error): void;
}

/**
 * The transactions of one attempt: one around all of its work, or one for each step that asks.
 * Until the first has begun, the call has had no effect, and is dropped if its caller hangs up.
 */
export class AttemptTransactions {
  /** Set once a transaction was rolled back at `maxRunMs`, while its work may still be running. */
  overrun: Error | undefined;
  /** The transaction around the latest run of the work. */
  private whole: HeldTransaction | undefined;
  private isFirstWaiting = (): boolean => false;
  /** The caller has got a 2xx or a redirect, and so counts on the work. */
  private wasAccepted = false;

  constructor(
    private readonly owner: TransactionOwner,
    private readonly way: Pick<WayIn, 'onCallerGone' | 'refuse'>,
  ) {}

  /** Whether the call has come no further than the wait for its first transaction. */
  get mayBeDropped(): boolean {
    return !this.wasAccepted && this.isFirstWaiting();
  }

  noteAnswer(answer: Answer): void {
    this.wasAccepted = isAcceptance(answer);
    this.whole?.withdraw(new TooLate());
  }

  /** `isOnlyEffect` tells whether nothing but this transaction has been started on the record. */
  hold(option: Policy['transaction'] | undefined, isOnlyEffect: () => boolean): HeldTransaction {
    const transaction = new HeldTransaction(this.owner.grant, option, (cause) => {
      this.owner.abortWork((this.overrun = cause));
    });
    if (!isOnlyEffect()) return transaction;
    this.isFirstWaiting = () => !transaction.hasBegun && isOnlyEffect();
    this.way.onCallerGone?.(() => {
      if (this.mayBeDropped) transaction.withdraw(new Error('The caller has left.'));
    });
    return transaction;
  }

  /** Settles as the work does. Its transaction stays open until `closeWhole`. */
  async runWhole(work: (tx: unknown, held: HeldTransaction) => Promise<unknown>): Promise<unknown> {
    const isFirst = !this.whole;
    const whole = (this.whole = this.hold(this.owner.grant.call.policy.transaction, () => isFirst));
    try {
      return await whole.run((tx) => work(tx, whole));
    } catch (cause) {
      if (whole.hasBegun || cause instanceof TooLate) throw cause;
      return this.way.refuse({ kind: 'unavailable', cause });
    }
  }

  /**
   * Commits with a result, and rolls back without. Gives the error of a commit that was not
   * confirmed, or of work that has ended the transaction itself.
   */
  async closeWhole(result?: Result): Promise<{ error: unknown } | undefined> {
    const { runtime, call, id } = this.owner.grant;
    if (!this.whole?.hasBegun) return undefined;
    const bytes = result && runtime.pack(id, result, call.policy);
    try {
      await this.whole.close(bytes && ((open) => this.finishIn(open, bytes)));
    } catch (error) {
      if (result) runtime.events.emit('saveFailed', call, error);
      if (result || error instanceof TransactionEscaped) return { error };
    }
    return undefined;
  }

  private async finishIn(open: OpenTransaction, result: Buffer): Promise<boolean> {
    const { grant } = this.owner;
    // A note may have changed the owner token.
    await this.owner.closeJournal();
    const counted = await open.finish(grant.id, grant.owner, result, grant.inherited !== undefined);
    if (!counted) this.owner.loseLease();
    return counted;
  }
}
