const SLOT_MS = 500;

export interface Expiring {
  /** The slot that the wheel filed it under. */
  slot: number;
}

/** Finds expired items without a timer for each, and without looking at live ones. */
export class ExpiryWheel<Item extends Expiring> {
  private readonly slots = new Map<number, Set<Item>>();
  private nextSlot = Math.floor(performance.now() / SLOT_MS);

  file(item: Item, expiresAt: number): void {
    this.remove(item);
    item.slot = Math.max(Math.ceil(expiresAt / SLOT_MS), this.nextSlot);
    const slot = this.slots.get(item.slot);
    if (slot) slot.add(item);
    else this.slots.set(item.slot, new Set([item]));
  }

  remove(item: Item): void {
    const slot = this.slots.get(item.slot);
    if (slot?.delete(item) && slot.size === 0) this.slots.delete(item.slot);
  }

  /** Yields each item whose time has come. The caller removes it. */
  *due(now: number): Generator<Item> {
    for (; this.nextSlot * SLOT_MS <= now; this.nextSlot++) {
      yield* this.slots.get(this.nextSlot) ?? [];
    }
  }
}
