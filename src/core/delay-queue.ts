export interface Delayed {
  dueAt: number;
  due(): void;
}

/**
 * Calls items back after a delay, on one timer for each delay in use. Items with equal delays fall
 * due in the order they came, so nothing needs sorting.
 */
export class DelayQueue {
  private readonly lanes = new Map<number, Set<Delayed>>();

  add(item: Delayed, delayMs: number): void {
    item.dueAt = performance.now() + delayMs;
    const lane = this.lanes.get(delayMs);
    if (lane) lane.add(item);
    else {
      this.lanes.set(delayMs, new Set([item]));
      this.visitIn(delayMs, delayMs);
    }
  }

  remove(item: Delayed, delayMs: number): void {
    this.lanes.get(delayMs)?.delete(item);
  }

  clear(): void {
    this.lanes.clear();
  }

  private visitIn(waitMs: number, delayMs: number): void {
    setTimeout(() => this.visit(delayMs), waitMs).unref();
  }

  private visit(delayMs: number): void {
    const lane = this.lanes.get(delayMs);
    if (!lane) return;
    const now = performance.now();
    for (const item of lane) {
      if (item.dueAt > now) return this.visitIn(Math.ceil(item.dueAt - now), delayMs);
      lane.delete(item);
      item.due();
    }
    this.lanes.delete(delayMs);
  }
}
