import type { Link } from './chain.js';
import type { Delayed } from './delay-queue.js';
import type { Policy } from './policy.js';
import type { Runtime } from './runtime.js';

/** Two renewals in a row may fail before the lease runs out. */
const BEATS_PER_LEASE = 3;

export interface LeaseHolder {
  readonly id: string;
  readonly owner: string;
  readonly policy: Policy;
  /** Shutdown waits until this is unlinked. */
  readonly unsettled: Link<void>;
  /** Called once per renewal period. */
  onBeat?: (() => void) | undefined;
  leaseLost(): void;
}

/** Renews an owner's lease while its work runs, and notices when it is gone. */
export class Lease implements Delayed {
  dueAt = 0;
  /** The renewal under way, which a write that ends the lease must not overtake. */
  renewal: Promise<void> | undefined;
  private readonly beatMs: number;
  private readonly renewUntil: number;
  private heldUntil: number;
  private nextBeat: Link<Delayed>;
  private stopped = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly holder: LeaseHolder,
    askedAt: number,
  ) {
    const { leaseMs, maxRunMs } = holder.policy;
    this.beatMs = Math.ceil(leaseMs / BEATS_PER_LEASE);
    this.renewUntil = askedAt + maxRunMs;
    this.heldUntil = askedAt + leaseMs;
    this.nextBeat = runtime.delays.add(this, this.beatMs);
  }

  stop(): void {
    this.stopped = true;
    this.nextBeat.unlink();
  }

  due(): void {
    const now = performance.now();
    if (now >= this.heldUntil) this.holder.leaseLost();
    this.holder.onBeat?.();
    if (this.stopped) return;
    // A lease that ran out during an outage is renewed too: the work is still running.
    if (now < this.renewUntil) this.renewal ??= this.renew(now);
    else if (now >= this.heldUntil) return this.holder.unsettled.unlink();
    this.nextBeat = this.runtime.delays.add(this, this.beatMs);
  }

  private async renew(askedAt: number): Promise<void> {
    const { runtime, holder } = this;
    const { leaseMs } = holder.policy;
    const renewed = await runtime
      .inTime(runtime.backend.renew(holder.id, holder.owner, leaseMs))
      // The next beat tries again, and reports the lease as lost once it has run out.
      .catch(() => undefined);
    this.renewal = undefined;
    if (renewed) this.heldUntil = askedAt + leaseMs;
    else if (renewed === false && !this.stopped) {
      this.stop();
      holder.leaseLost();
    }
  }
}
