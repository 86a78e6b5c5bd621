import { ActiveAttempt, type Attempt, type AttemptState } from './attempt.js';
import type { Link } from './chain.js';
import type { IdempotencyEventType, Occasion } from './events.js';
import { Lease, type LeaseHolder } from './lease.js';
import type { Policy } from './policy.js';
import { NOT_KEPT, type Result } from './format/result.js';
import { sparingly } from './retry-queue.js';
import type { Runtime } from './runtime.js';

/** One call on one record. */
export interface Call extends Occasion {
  readonly id: string;
  readonly policy: Policy;
}

export interface Grant {
  readonly owner: string;
  readonly recovering: boolean;
  /** Whether an earlier attempt may have had an effect, so that the record must not be deleted. */
  readonly inheritsDoubt: boolean;
  readonly askedAt: number;
}

/** Puts a record back as it was before the grant. */
export function giveBack(runtime: Runtime, id: string, grant: Grant): Promise<boolean> {
  return grant.inheritsDoubt
    ? runtime.backend.renew(id, grant.owner, 0)
    : runtime.backend.release(id, grant.owner);
}

/**
 * A record in the hands of its owner, who ends it once: `finish`, `release` or `abandon`. Each
 * resolves within `storeTimeoutMs`, and goes on trying in the background if the backend failed.
 */
export class Ownership implements LeaseHolder {
  readonly id: string;
  readonly owner: string;
  readonly policy: Policy;
  readonly attempt: Attempt;
  readonly state: AttemptState = { retryAllowed: false };
  readonly lease: Lease;
  readonly unsettled: Link<void>;
  onBeat: (() => void) | undefined;
  /** Called, and waited for, when work ends that may have had an effect. Never rejects. */
  afterWork: ((result: Result) => Promise<void>) | undefined;

  constructor(
    readonly runtime: Runtime,
    private readonly call: Call,
    private readonly grant: Grant,
  ) {
    this.id = call.id;
    this.owner = grant.owner;
    this.policy = call.policy;
    this.attempt = new ActiveAttempt(call.subject.key, grant.recovering, call.id, this.state);
    this.lease = new Lease(runtime, this, grant.askedAt);
    this.unsettled = runtime.unsettled.append();
  }

  finish(result: Result): Promise<void> {
    const bytes = this.pack(result);
    this.emit('ran');
    const saved = this.end(() => this.runtime.backend.finish(this.id, this.owner, bytes), true);
    return this.afterWork?.(result).then(() => saved) ?? saved;
  }

  /** For work that never started, or of which the app says that nothing happened. */
  release(): Promise<void> {
    this.emit(this.grant.inheritsDoubt ? 'unknown' : 'released');
    return this.endLease(() => giveBack(this.runtime, this.id, this.grant));
  }

  /** Leaves the outcome unknown, without waiting for the lease to run out. */
  async abandon(cause?: unknown): Promise<void> {
    this.emit('unknown', cause);
    const ended = this.endLease(() => this.runtime.backend.renew(this.id, this.owner, 0));
    await Promise.all([ended, this.afterWork?.(NOT_KEPT)]);
  }

  /** For a result that a transaction has saved. */
  async committed(result: Result): Promise<void> {
    this.emit('ran');
    await this.afterWork?.(result);
    this.unsettled.unlink();
  }

  leaseLost(): void {
    const abort = (this.state.abort ??= new AbortController());
    if (abort.signal.aborted) return;
    this.emit('leaseLost');
    abort.abort(new Error('The lease on the idempotency key was lost.'));
  }

  pack(result: Result): Buffer {
    return this.runtime.pack(this.id, result, this.policy.maxResponseBytes);
  }

  emit(type: IdempotencyEventType, cause?: unknown): void {
    this.runtime.events.emit(type, this.call, cause);
  }

  private endLease(write: () => Promise<boolean>): Promise<void> {
    return this.end(async () => {
      await this.lease.renewal;
      return write();
    }, false);
  }

  private async end(write: () => Promise<boolean>, saves: boolean): Promise<void> {
    const { runtime } = this;
    this.lease.stop();
    try {
      this.ended(await runtime.inTime(write()), saves);
    } catch (error) {
      this.emit(saves ? 'saveFailed' : 'storeUnavailable', error);
      const again = sparingly(write);
      runtime.retries.add({
        run: async () => this.ended(await runtime.inTime(again()), saves),
        giveUpAt: performance.now() + runtime.keepMs(this.policy),
      });
    }
  }

  private ended(counted: boolean, saves: boolean): void {
    this.unsettled.unlink();
    if (counted || !saves) return;
    this.leaseLost();
    this.emit('saveFailed', 'The record expired, or was taken over or resolved.');
  }
}
