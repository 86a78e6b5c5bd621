import { Chain, type Link } from './chain.js';

export interface Delayed {
  dueAt: number;
  due(): void;
}

/**
 * Calls items back after a delay, on one timer for each delay in use. Items with equal delays fall
 * due in the order they came, so nothing needs sorting.
 */
export class DelayQueue {
  private readonly lanes = new Map<number, Chain<Delayed>>();

  /** Unlinking the result cancels the call. */
  add(item: Delayed, delayMs: number): Link<Delayed> {
    item.dueAt = performance.now() + delayMs;
    let lane = this.lanes.get(delayMs);
    if (!lane) {
      this.lanes.set(delayMs, (lane = new Chain()));
      this.visitIn(delayMs, delayMs);
    }
    return lane.append(item);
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
    for (let link = lane.first; link; link = lane.first) {
      const { item } = link;
      if (item.dueAt > now) return this.visitIn(Math.ceil(item.dueAt - now), delayMs);
      link.unlink();
      item.due();
    }
    this.lanes.delete(delayMs);
  }
}
