import { clock, type Timer } from './clock.js';
import type { Grant } from './grant.js';

/** Two renewals in a row may fail before the lease runs out. */
const RENEWALS_PER_LEASE = 3;

/** Renews an owner's lease while its work runs, and notices when it is gone. */
export class Lease {
  private heldUntil: number;
  private renewing = false;
  /** Unset once stopped. */
  private timer: Timer | undefined;

  constructor(
    private readonly grant: Grant,
    private readonly onLost: () => void,
  ) {
    this.heldUntil = grant.askedAt + grant.call.policy.leaseMs;
    this.schedule();
  }

  stop(): void {
    clock.cancel(this.timer);
    this.timer = undefined;
  }

  private schedule(): void {
    const delayMs = Math.ceil(this.grant.call.policy.leaseMs / RENEWALS_PER_LEASE);
    this.timer = clock.after(delayMs, () => this.tick()).unref();
  }

  private tick(): void {
    const { runtime, call, askedAt } = this.grant;
    if (runtime.stopped) return;
    const now = clock.now();
    const hasLapsed = now >= this.heldUntil;
    const hasHung = now >= askedAt + call.policy.maxRunMs;
    // Shutdown does not wait for work that has hung.
    if (hasLapsed && hasHung) runtime.unsettled.delete(this.grant);
    else this.schedule();
    // A lease that ran out during an outage is renewed too: the work is still running.
    if (!hasHung && !this.renewing) void this.renew(now);
    if (hasLapsed) this.onLost();
  }

  private async renew(askedAt: number): Promise<void> {
    const { runtime, id, owner, call } = this.grant;
    this.renewing = true;
    const renewed = await runtime
      .inTime(runtime.backend.renew(id, owner, call.policy.leaseMs))
      // The next tick tries again, and reports the lease as lost once it has run out.
      .catch(() => undefined);
    this.renewing = false;
    if (renewed) this.heldUntil = askedAt + call.policy.leaseMs;
    else if (renewed === false && this.timer) {
      this.stop();
      this.onLost();
    }
  }
}
