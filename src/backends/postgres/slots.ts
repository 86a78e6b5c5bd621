import { clock, type Timer } from '../../core/clock.js';

/** Limits how many transactions are open at once. The others wait in order, without a connection. */
export class Slots {
  private readonly waiters: { admit(): void; refuse(error: Error): void; stallMs: number }[] = [];
  private stall: Timer | undefined;

  constructor(private free: number) {}

  /** A queue that moves may take any time. One that stands still for `stallMs` is refused. */
  async take(stallMs: number): Promise<void> {
    if (this.free > 0) {
      this.free--;
      return;
    }
    return new Promise((admit, refuse) => {
      if (this.waiters.push({ admit, refuse, stallMs }) === 1) this.watchForStall();
    });
  }

  giveBack(): void {
    const next = this.waiters.shift();
    if (next) next.admit();
    else this.free++;
    this.watchForStall();
  }

  private watchForStall(): void {
    clock.cancel(this.stall);
    if (this.waiters.length === 0) return;
    const { stallMs } = this.waiters[0]!;
    this.stall = clock.after(stallMs, () => {
      const error = new Error(
        `No transaction has ended in ${stallMs} ms, and the pool has no connection for another. Raise the pool's max. If transactional work calls run() with a transaction of its own, pass attempt.tx down instead.`,
      );
      for (const waiter of this.waiters.splice(0)) waiter.refuse(error);
    });
  }
}
