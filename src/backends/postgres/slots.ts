import { clock, type Timer } from '../../core/clock.js';

interface Waiter {
  readonly admit: () => void;
  readonly refuse: (error: Error) => void;
}

/** Limits how many transactions are open at once. The others wait in order, without a connection. */
export class Slots {
  private readonly waiters = new Set<Waiter>();
  private stall: Timer | undefined;
  private stallMs = 0;

  constructor(private free: number) {}

  /** A queue that moves may take any time. One that stands still for `stallMs` is refused. */
  async take(stallMs: number): Promise<void> {
    if (this.free > 0) {
      this.free--;
      return;
    }
    const turn = new Promise<void>((admit, refuse) => this.waiters.add({ admit, refuse }));
    if (this.waiters.size === 1) {
      this.stallMs = stallMs;
      this.watchForStall();
    }
    return turn;
  }

  giveBack(): void {
    const [next] = this.waiters;
    if (!next) {
      this.free++;
      return;
    }
    this.waiters.delete(next);
    next.admit();
    this.watchForStall();
  }

  private watchForStall(): void {
    this.stall?.cancel();
    if (this.waiters.size > 0) this.stall = clock.after(this.stallMs, () => this.refuseAll());
  }

  private refuseAll(): void {
    const error = new Error(
      `No transaction has ended in ${this.stallMs} ms, and the pool has no connection for another. Raise the pool's max. If transactional work calls run() with a transaction of its own, pass attempt.tx down instead.`,
    );
    for (const waiter of this.waiters) waiter.refuse(error);
    this.waiters.clear();
  }
}
