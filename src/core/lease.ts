import { AsyncResource } from 'node:async_hooks';
import { clock } from './clock.js';
import type { Deadline } from './deadlines.js';
import type { Grant } from './grant.js';

/** Two renewals in a row may fail before the lease runs out. */
const RENEWALS_PER_LEASE = 3;

/** Renews an owner's lease while its work runs, and notices when it is gone. */
export class Lease {
  /** Deadlines run in no request's context, and whoever hears of a lost lease should have this one. */
  private readonly context = new AsyncResource('IdempotencyLease');
  private renewing = false;
  /** Unset once stopped. */
  private nextTick: Deadline | undefined;

  constructor(
    private readonly grant: Grant,
    private readonly onLost: () => void,
  ) {
    this.schedule();
  }

  stop(): void {
    if (this.nextTick) this.nextTick.task = undefined;
    this.nextTick = undefined;
  }

  private schedule(): void {
    const delayMs = Math.ceil(this.grant.call.policy.leaseMs / RENEWALS_PER_LEASE);
    this.nextTick = this.grant.runtime.deadlines.add(delayMs, () =>
      this.context.runInAsyncScope(() => this.tick()),
    );
  }

  private tick(): void {
    const { runtime, call, askedAt } = this.grant;
    if (runtime.stopped) return;
    const now = clock.now();
    const hasLapsed = now >= this.grant.heldUntil;
    const hasHung = now >= askedAt + call.policy.maxRunMs;
    // Shutdown does not wait for work that has hung.
    if (hasLapsed && hasHung) runtime.unsettled.delete(this.grant);
    else this.schedule();
    // A lease that ran out during an outage is renewed too: the work is still running.
    if (!hasHung && !this.renewing) void this.renew(now);
    if (hasLapsed) this.onLost();
  }

  private async renew(askedAt: number): Promise<void> {
    const { grant } = this;
    const { runtime, id, owner, call } = grant;
    this.renewing = true;
    const renewed = await runtime
      .inTime(runtime.backend.renew(id, owner, call.policy.leaseMs))
      // The next tick tries again, and reports the lease as lost once it has run out.
      .catch(() => undefined);
    this.renewing = false;
    // An append may have changed the token meanwhile, and then tells for itself what became of it.
    const isCurrent = (grant.nextOwner ?? owner) === owner;
    if (renewed) grant.heldUntil = Math.max(grant.heldUntil, askedAt + call.policy.leaseMs);
    else if (renewed === false && isCurrent && this.nextTick) {
      this.stop();
      this.onLost();
    }
  }
}
