import { NothingWritten } from './backend.js';
import { clock, inBackground, type Timer } from './clock.js';
import { newOwnerToken } from './format/owner-token.js';
import type { Grant } from './grant.js';
import { withFewCopies } from './retry-queue.js';
import type { Runtime } from './runtime.js';

const FIRST_PAUSE_MS = 250;
const MAX_PAUSE_MS = 3_600_000;
/** When a backend comes back, claims that were held up land within moments of their give-backs. */
const SHUTDOWN_WATCHES_MS = 1000;
/** Enough for the failed claims of several outages. Past it, the oldest is forgotten. */
const MAX_WATCHED = 20_000;

/** A claim or takeover that failed. It keeps nothing of its call, whose payload may be large. */
interface Stray extends Pick<Grant, 'id' | 'owner' | 'inherited'> {
  readonly leaseMs: number;
  /** The backend's call has not settled yet. */
  isPending: boolean;
  /** When a give-back was first answered. */
  answeredAt?: number;
  hasEnded?: boolean;
  timer?: Timer;
}

/**
 * A claim that failed or timed out may land all the same, at any later time. Its work never starts,
 * so it must not become unknown. Giving it back finds nothing while it is on its way, and so is
 * repeated, ever more rarely, until it finds the claim or the claim's own answer tells.
 */
export class GiveBacks {
  private readonly watched = new Set<Stray>();

  constructor(
    private readonly runtime: Runtime,
    /** Called once for each claim, when the backend has shown that it answers again. */
    private readonly onAnswered: () => void,
  ) {}

  add(grant: Grant, granted: Promise<boolean>): void {
    const { id, owner, inherited, call } = grant;
    const stray: Stray = { id, owner, inherited, leaseMs: call.policy.leaseMs, isPending: true };
    this.runtime.unsettled.handOver(grant, stray);
    this.giveBack(stray, false);
    granted.then(
      (isGranted) => (isGranted ? this.giveBack(stray, true) : this.end(stray)),
      (error) => (error instanceof NothingWritten ? this.end(stray) : (stray.isPending = false)),
    );
  }

  stop(): void {
    for (const stray of this.watched) this.end(stray);
  }

  private giveBack(stray: Stray, hasLanded: boolean): void {
    const { runtime } = this;
    const { id, owner, inherited } = stray;
    const write = withFewCopies(() =>
      inherited
        ? runtime.backend.append(id, owner, newOwnerToken(inherited), 0, '')
        : runtime.backend.release(id, owner),
    );
    const run = async (): Promise<void> => {
      if (stray.hasEnded || (await runtime.inTime(write())) || hasLanded) this.end(stray);
      else this.watch(stray);
    };
    runtime.retries.add({ run, giveUpAt: Infinity });
  }

  /** For the first minutes, often enough to find the claim before its lease runs out. */
  private watch(stray: Stray): void {
    const { watched, runtime } = this;
    const missedMs = clock.now() - this.noteAnswer(stray);
    if (stray.hasEnded || missedMs >= runtime.limits.keepUnknownMs) return this.end(stray);
    if (missedMs >= SHUTDOWN_WATCHES_MS && !stray.isPending) runtime.unsettled.delete(stray);

    const pauseMs = Math.max(FIRST_PAUSE_MS, Math.min(missedMs, stray.leaseMs / 2), missedMs / 8);
    stray.timer = inBackground(Math.min(pauseMs, MAX_PAUSE_MS), () => this.giveBack(stray, false));
    if (watched.add(stray).size > MAX_WATCHED) this.end(watched.values().next().value!);
  }

  private end(stray: Stray): void {
    this.noteAnswer(stray);
    stray.hasEnded = true;
    clock.cancel(stray.timer);
    this.watched.delete(stray);
    this.runtime.unsettled.delete(stray);
  }

  private noteAnswer(stray: Stray): number {
    if (stray.answeredAt === undefined) this.onAnswered();
    return (stray.answeredAt ??= clock.now());
  }
}
