import { randomUUID } from 'node:crypto';
import type { Document } from 'mongodb';
import type { Commands } from './commands.js';
import { MAX_INLINE_BYTES, type Content } from './documents.js';

/** Far below a document's limit of 16 MB, and quick enough to send within any timeout. */
const PART_BYTES = 4 * 1024 * 1024;
/** A record must come to name a new part within this time. */
export const LINK_WITHIN_MS = 5 * 60_000;
/** From then on, the clean-up deletes a part that its record does not name. */
export const CHECK_AFTER_MS = 2 * LINK_WITHIN_MS;

export const NO_CONTENT: Content = { lastPart: null, tail: Buffer.alloc(0) };

/** Never changes, but for `checkAt`. Its id is that of its chain, a dot, and a random name. */
interface Part {
  readonly _id: string;
  readonly record: string;
  readonly checkAt: number;
  readonly previous: string | null;
  readonly bytes: Buffer;
}

export function chainOf(part: string | null | undefined): string | undefined {
  return part?.split('.')[0];
}

/** A slash is the character after the dot. */
const inChain = (part: string, after = `${chainOf(part)}.`): Document => ({
  _id: { $gt: after, $lt: `${chainOf(part)}/` },
});

/**
 * Holds long labels and results. Parts are written first, and count once their record names them.
 * So a write is atomic without a transaction, and an append copies none of the earlier parts.
 */
export class Parts {
  /** Many replays of one large result need no copy each from the server. */
  private readonly loading = new Map<string, Promise<Buffer | undefined>>();

  constructor(
    private readonly commands: Commands,
    private readonly collection: string,
  ) {}

  /** Gives the content with `added` at its end, and writes the parts which that needs. */
  async extend(record: string, content: Content, added: Buffer, now: number): Promise<Content> {
    const tail = Buffer.concat([content.tail, added]);
    let { lastPart } = content;
    if (tail.length <= MAX_INLINE_BYTES) return { lastPart, tail };
    const chain = chainOf(lastPart) ?? randomUUID();
    for (let start = 0; start < tail.length; start += PART_BYTES) {
      const part: Part = {
        _id: `${chain}.${randomUUID()}`,
        record,
        checkAt: now + CHECK_AFTER_MS,
        previous: lastPart,
        bytes: tail.subarray(start, start + PART_BYTES),
      };
      await this.commands.insert(this.collection, [part]);
      lastPart = part._id;
    }
    return { ...NO_CONTENT, lastPart };
  }

  /** Resolves to `undefined` if a part is gone, as when the record has changed since it was read. */
  async load({ lastPart, tail }: Content): Promise<Buffer | undefined> {
    if (!lastPart) return tail;
    if (!this.loading.has(lastPart)) {
      const forget = (): boolean => this.loading.delete(lastPart);
      this.loading.set(lastPart, this.loadChain(lastPart).finally(forget));
    }
    const bytes = await this.loading.get(lastPart);
    return bytes && tail.length > 0 ? Buffer.concat([bytes, tail]) : bytes;
  }

  /** Deletes the parts of `former`, unless `current` goes on with them. What fails is left to the clean-up. */
  async discard({ lastPart }: Content, current?: Content): Promise<void> {
    if (!lastPart || chainOf(lastPart) === chainOf(current?.lastPart)) return;
    await this.commands.delete(this.collection, [inChain(lastPart)]).catch(() => undefined);
  }

  /** Follows the links, because a write that lost a race has left a part in the chain's range too. */
  private async loadChain(lastPart: string): Promise<Buffer | undefined> {
    const parts = new Map<string, Part>();
    const pieces: Buffer[] = [];
    let after: string | undefined;
    for (let wanted: string | null = lastPart; wanted;) {
      const part = parts.get(wanted);
      if (part) {
        pieces.push(part.bytes);
        wanted = part.previous;
        continue;
      }
      const query = { filter: inChain(lastPart, after), sort: { _id: 1 } };
      const page = await this.commands.find<Part>(this.collection, query);
      if (page.length === 0) return undefined;
      for (const each of page) parts.set((after = each._id), each);
    }
    return Buffer.concat(pieces.reverse());
  }
}
