import { scheduler } from 'node:timers/promises';
import { clock, sleep } from '../../core/clock.js';

const MAX_HOLD_MS = 25;
/** A call may hold the event loop for this share of the time that it has waited. */
const HOLD_PER_WAIT = 1 / 16;
const REST_PER_HOLD = 5;
const PAUSE_MS = 1;
/** Long enough for a waiting process to make a try. */
const GAP_MS = 2 * PAUSE_MS;
const MAX_STREAK_MS = 100;

/**
 * Times the tries at a busy file. SQLite keeps no queue of writers, so a call has to meet the gap
 * between two transactions of another process. Many quick tries do that best on a single core. On
 * several, a long try does, and a call that has waited gets one now and then.
 */
export class Pace {
  private restsUntil = 0;
  private streakBeganAt = 0;
  private lastCommitAt = -Infinity;

  /** `attempt` gets how long it may hold the event loop. */
  try<Result>(askedAt: number, attempt: (holdMs: number) => Result): Result {
    const triedAt = clock.now();
    if (triedAt < this.restsUntil) return attempt(0);
    const holdMs = Math.min(Math.floor((triedAt - askedAt) * HOLD_PER_WAIT), MAX_HOLD_MS);
    try {
      return attempt(holdMs);
    } finally {
      const now = clock.now();
      this.restsUntil = now + REST_PER_HOLD * Math.min(now - triedAt, 2 * holdMs);
    }
  }

  committed(beganAt: number): void {
    if (beganAt - this.lastCommitAt >= GAP_MS) this.streakBeganAt = beganAt;
    this.lastCommitAt = clock.now();
  }

  /** After many commits in a row, leaves a gap for other processes. */
  async giveWay(): Promise<void> {
    if (this.lastCommitAt - this.streakBeganAt < MAX_STREAK_MS) return;
    this.streakBeganAt = this.lastCommitAt;
    // The fake timers of an app's tests leave the scheduler alone.
    await scheduler.wait(GAP_MS);
  }

  pause(): Promise<void> {
    return sleep(PAUSE_MS);
  }
}
