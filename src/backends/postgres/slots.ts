interface Waiter {
  readonly admit: () => void;
  readonly refuse: (error: Error) => void;
}

/** Limits how many transactions are open at once. The others wait in order, without a connection. */
export class Slots {
  private readonly waiters = new Set<Waiter>();
  private stall: NodeJS.Timeout | undefined;

  constructor(private free: number) {}

  /** A queue that moves may take any time. One that stands still for `stallMs` is refused. */
  async take(stallMs: number): Promise<void> {
    if (this.free > 0) {
      this.free--;
      return;
    }
    this.stall ??= setTimeout(() => this.refuseAll(stallMs), stallMs);
    return new Promise((admit, refuse) => this.waiters.add({ admit, refuse }));
  }

  giveBack(): void {
    const [next] = this.waiters;
    if (!next) {
      this.free++;
      return;
    }
    this.waiters.delete(next);
    next.admit();
    if (this.waiters.size > 0) this.stall?.refresh();
    else this.stopWatching();
  }

  private refuseAll(stallMs: number): void {
    const error = new Error(
      `No transaction has ended in ${stallMs} ms, and the pool has no connection for another. Raise the pool's max. If transactional work calls run() with a transaction of its own, pass attempt.tx down instead.`,
    );
    for (const waiter of this.waiters) waiter.refuse(error);
    this.waiters.clear();
    this.stopWatching();
  }

  private stopWatching(): void {
    clearTimeout(this.stall);
    this.stall = undefined;
  }
}
