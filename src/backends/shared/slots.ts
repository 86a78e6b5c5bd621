import { clock, type Timer } from '../../core/clock.js';

/** Each transaction that waits holds a request in memory and renews a lease. */
const MAX_WAITING = 1000;

interface Waiter {
  readonly admit: () => void;
  readonly refuse: (error: unknown) => void;
  readonly stallMs: number;
}

/** Limits how many transactions are open at once. The others wait in order, without a connection. */
export class Slots {
  private readonly waiters = new Set<Waiter>();
  private stall: Timer | undefined;

  constructor(private free: number) {}

  /**
   * A queue that moves may take any time. Rejects if it is full, if it stands still for `stallMs`,
   * or if `signal` is aborted during the wait.
   */
  async take(stallMs: number, signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    if (this.free > 0) {
      this.free--;
      return;
    }
    if (this.waiters.size >= MAX_WAITING) {
      throw new Error(
        `${MAX_WAITING} transactions are waiting for a connection already. Raise the pool's max, or start fewer at once.`,
      );
    }
    return new Promise((admit, refuse) => {
      const waiter = { admit, refuse, stallMs };
      if (this.waiters.add(waiter).size === 1) this.watchForStall();
      signal?.addEventListener('abort', () => this.dismiss(waiter, signal.reason));
    });
  }

  giveBack(): void {
    const [next] = this.waiters;
    if (next) {
      this.waiters.delete(next);
      next.admit();
    } else this.free++;
    this.watchForStall();
  }

  private dismiss(waiter: Waiter, reason: unknown): void {
    if (this.waiters.delete(waiter)) waiter.refuse(reason);
    if (this.waiters.size === 0) clock.cancel(this.stall);
  }

  private watchForStall(): void {
    clock.cancel(this.stall);
    const [first] = this.waiters;
    if (!first) return;
    this.stall = clock.after(first.stallMs, () => {
      const error = new Error(
        `No transaction has ended in ${first.stallMs} ms, and the pool has no connection for another. Raise the pool's max. If transactional work calls run() with a transaction of its own, pass attempt.tx down instead.`,
      );
      for (const waiter of this.waiters) this.dismiss(waiter, error);
    });
  }
}
