/** An item's place in a `Chain`. */
export class Link<Item> {
  previous: Link<Item> = this;
  next: Link<Item> = this;

  constructor(readonly item: Item) {}

  get linked(): boolean {
    return this.next !== this;
  }

  /** Does nothing the second time. */
  unlink(): void {
    this.previous.next = this.next;
    this.next.previous = this.previous;
    this.previous = this.next = this;
  }
}

/**
 * Holds items in the order they came. A busy `Set` would not let go of them: the tables that it
 * outgrows keep their items, and so whole requests, alive until a full garbage collection.
 */
export class Chain<Item> {
  private readonly ends = new Link<Item>(undefined as never);

  get first(): Link<Item> | undefined {
    return this.ends.linked ? this.ends.next : undefined;
  }

  append(item: Item): Link<Item> {
    const link = new Link(item);
    link.previous = this.ends.previous;
    link.next = this.ends;
    link.previous.next = this.ends.previous = link;
    return link;
  }

  links(): Link<Item>[] {
    const links: Link<Item>[] = [];
    for (let link = this.ends.next; link !== this.ends; link = link.next) links.push(link);
    return links;
  }
}
