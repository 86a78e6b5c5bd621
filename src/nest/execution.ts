import type { Subscriber } from 'rxjs';
import type { Attempt } from '../core/attempt.js';
import type { Ownership } from '../core/ownership.js';
import { NOT_KEPT, type Result } from '../core/format/result.js';
import { Transaction } from '../core/transaction.js';
import {
  IdempotencyException,
  IdempotencyOutcomeUnknownException,
  IdempotencyStoreUnavailableException,
  isDefiniteError,
} from './exceptions.js';

export function tooLate(): Promise<never> {
  return Promise.reject(new Error('The caller was answered before the handler could start.'));
}

/** A call may come by twice: before a route's inner interceptors, and after them. */
export type Pass = 'first' | 'second';

export type Work = (attempt: Attempt) => unknown;

/**
 * What the caller is about to get: an answer that counts as the work's `result`, a `failure` that
 * says nothing of the effect, or something that is not the work's answer, which is then `lost`.
 * `declined` marks work that reported an error without throwing.
 */
export type Ending =
  | { readonly kind: 'result'; readonly result: Result; readonly declined?: boolean }
  | { readonly kind: 'failure'; readonly declined?: boolean }
  | { readonly kind: 'lost' };

/**
 * Runs the work of one attempt at most once, and turns what happened into the record's next state.
 * Every transport goes through here.
 */
export class Execution {
  state: 'waiting' | 'running' | 'succeeded' | 'failed' = 'waiting';
  /** The interceptors stopped waiting for the running handler, so the answer is not its own. */
  overtaken = false;
  /** One of our own refusals, with which the entry failed. */
  refusal: IdempotencyException | undefined;
  private readonly followers: Partial<Record<Pass, number>> = {};
  private error: unknown;
  private entry: Promise<unknown> | undefined;
  private transaction: Transaction | undefined;
  private concluded = false;

  constructor(private readonly ownership: Ownership) {}

  /** The interceptors before one of our passes no longer wait for the handler, as after a timeout. */
  get deserted(): boolean {
    return this.followers.first === 0 || this.followers.second === 0;
  }

  /** Notes when the subscriber stops waiting for the handler. */
  follow(subscriber: Subscriber<unknown>, pass: Pass = 'first'): void {
    this.followers[pass] = (this.followers[pass] ?? 0) + 1;
    subscriber.add(() => {
      this.followers[pass]!--;
      this.overtaken ||= this.state === 'running';
    });
  }

  /** A second entry, as from a `retry()` interceptor, joins the first unless a retry is allowed. */
  enter(work: Work): Promise<unknown> {
    if (this.deserted || this.concluded) return this.entry ?? tooLate();
    this.overtaken = false;
    if (this.ownership.policy.transaction) return (this.entry ??= this.runInTransaction(work));
    if (this.state === 'failed' && this.retryIsSafe()) {
      this.entry = undefined;
      this.ownership.state.retryAllowed = false;
    }
    return (this.entry ??= this.run(work));
  }

  /**
   * Call once. Resolves when the answer may go out, with `false` if it must not because its
   * transaction did not commit.
   */
  async conclude(ending: Ending): Promise<boolean> {
    this.concluded = true;
    if (this.state !== 'running') return this.record(ending);
    // A handler that sends its own reply may go on after it, and may be waiting for it to leave.
    const ownReply = ending.kind === 'result' && !this.isRetryableDecline(ending);
    if (ownReply && !this.transaction) return this.record(ending);

    const recorded = this.settled().then(() => this.record(ending));
    return ownReply ? (await recorded) && (this.state as string) === 'succeeded' : true;
  }

  private async settled(): Promise<void> {
    // The work may conclude synchronously, before `enter` has stored its promise.
    await Promise.resolve();
    await this.entry?.catch(() => undefined);
  }

  private async run(work: Work): Promise<unknown> {
    // A transaction may have waited for its connection since the entry.
    if (this.deserted || this.concluded) return tooLate();
    this.state = 'running';
    try {
      const value = await work(this.ownership.attempt);
      this.state = 'succeeded';
      return value;
    } catch (error) {
      this.state = 'failed';
      this.error = error;
      if (!(error instanceof IdempotencyException)) throw error;
      this.refusal = this.wouldMislead(error)
        ? new IdempotencyOutcomeUnknownException(error)
        : error;
      throw this.refusal;
    }
  }

  /** A nested call's "use a new key" would have the outer caller repeat this work's effect. */
  private wouldMislead({ retryAfterSeconds }: IdempotencyException): boolean {
    return !retryAfterSeconds && !this.ownership.policy.transaction && !this.retryIsSafe();
  }

  private runInTransaction(work: Work): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.transaction = new Transaction(this.ownership, () => {
        const running = this.run(work);
        resolve(running);
        return running;
      });
      this.transaction.closed.catch((cause: unknown) => {
        if (this.state !== 'waiting') return;
        if (!this.concluded) this.ownership.emit('storeUnavailable', cause);
        reject((this.refusal = new IdempotencyStoreUnavailableException(cause)));
      });
    });
  }

  private async record(ending: Ending): Promise<boolean> {
    const { ownership, transaction, state, error } = this;
    const failed = state === 'failed';
    const harmless =
      state === 'waiting' || (failed ? this.retryIsSafe() : this.isRetryableDecline(ending));

    if (transaction) {
      if (!harmless && !failed && ending.kind === 'result')
        return transaction.commit(ending.result);
      await (state === 'waiting' ? ownership.release() : transaction.rollBack());
    } else if (harmless) await ownership.release();
    else if (failed && error instanceof IdempotencyException) await ownership.abandon(error);
    else if (ending.kind === 'lost') {
      await (failed && !isDefiniteError(error) ? ownership.abandon() : ownership.finish(NOT_KEPT));
    } else if (ending.kind === 'failure') await ownership.abandon();
    else await ownership.finish(ending.result);
    return true;
  }

  private isRetryableDecline(ending: Ending): boolean {
    return ending.kind !== 'lost' && ending.declined === true && this.ownership.state.retryAllowed;
  }

  private retryIsSafe(): boolean {
    const { state, policy, runtime } = this.ownership;
    try {
      // Compared with true, because the promise of an async function would always be truthy.
      return state.retryAllowed || (policy.allowRetry(this.error) as unknown) === true;
    } catch (error) {
      runtime.events.warnOf('allowRetry threw, so the key stays taken', error);
      return false;
    }
  }
}
