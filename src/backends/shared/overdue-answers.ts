import { clock, sleep } from '../../core/clock.js';

const LOOK_PAUSE_MS = 1000;
/** A pool has no event for its `end()`, which waits for the overdue connection. */
const POLL_MS = 100;

/**
 * Waits for overdue answers while the server is working on them, as when a commit waits for a
 * replica. A closed connection would stay on the server, and each new one would get stuck beside it.
 */
export class OverdueAnswers<Pool extends object, Activity> {
  /** All who wait on one pool share its next look, and the pause before it. */
  private readonly looks = new WeakMap<Pool, Promise<Activity>>();
  private readonly pauses = new WeakMap<Pool, Promise<void>>();

  /** `lookAt` asks the pool's server what it is working on, and never rejects. */
  constructor(private readonly lookAt: (pool: Pool) => Promise<Activity>) {}

  /** Resolves when the answer has come, the server is not busy with it, or the app shuts down. */
  async outwait(
    pool: Pool,
    answer: Promise<unknown>,
    isBusy: (activity: Activity) => boolean,
    isStopped: () => boolean,
  ): Promise<void> {
    let isOver = false;
    const goesOn = (): boolean => !isOver && !isStopped();
    const whileBusy = async (): Promise<void> => {
      while (goesOn()) if (!isBusy(await this.nextLook(pool))) return;
    };
    const untilShutdown = async (): Promise<void> => {
      while (goesOn()) await sleep(POLL_MS);
    };
    await Promise.race([answer.catch(() => undefined), whileBusy(), untilShutdown()]);
    isOver = true;
  }

  private nextLook(pool: Pool): Promise<Activity> {
    if (!this.looks.has(pool)) this.looks.set(pool, this.pauseAndLook(pool));
    return this.looks.get(pool)!;
  }

  private async pauseAndLook(pool: Pool): Promise<Activity> {
    await this.pauses.get(pool);
    const activity = await this.lookAt(pool);
    this.pauses.set(pool, new Promise((resolve) => clock.after(LOOK_PAUSE_MS, resolve).unref()));
    this.looks.delete(pool);
    return activity;
  }
}
