import type { Document } from 'mongodb';
import type { Commands } from './commands.js';
import { AS_FOUND, stateOf, unchanged } from './documents.js';
import type { Found, RecordDocument, State } from './documents.js';
import { Parts } from './parts.js';
import { Receipts } from './receipts.js';

/** Parts and receipts share this collection. */
export const partsCollectionOf = (collection: string): string => `${collection}.parts`;

/** The collection of records, and the one beside it. */
export class Records {
  readonly parts: Parts;
  readonly receipts: Receipts;
  private readonly settling = new Map<string, Promise<boolean>>();

  constructor(
    readonly commands: Commands,
    readonly collection: string,
  ) {
    this.parts = new Parts(commands, partsCollectionOf(collection));
    this.receipts = new Receipts(commands, partsCollectionOf(collection));
  }

  find(query: Document): Promise<Found[]> {
    return this.commands.find(this.collection, { projection: AS_FOUND, ...query });
  }

  async read(ids: string[], query?: Document): Promise<Map<string, Found>> {
    const found = await this.find({ filter: { _id: { $in: ids } }, ...query });
    return new Map(found.map((record) => [record._id, record]));
  }

  /** The state that readers see: a transaction's save shows from the moment of its commit. */
  async visible(record: RecordDocument): Promise<State> {
    const { pending } = record;
    return pending && (await this.receipts.read(pending.receipt)) ? pending.next : record;
  }

  /** Applies or drops the record's pending save. False while its transaction is open. */
  settle(record: Found): Promise<boolean> {
    const pending = record.pending!;
    const settle = async (): Promise<boolean> => {
      const committed = await this.receipts.establish(pending, record.now);
      if (committed !== undefined) await this.conclude(record, committed);
      return committed !== undefined;
    };
    if (!this.settling.has(pending.receipt)) {
      const forget = (): boolean => this.settling.delete(pending.receipt);
      this.settling.set(pending.receipt, settle().finally(forget));
    }
    return this.settling.get(pending.receipt)!;
  }

  /** Like `settle`, for whoever knows the outcome. */
  async conclude(record: RecordDocument, committed: boolean): Promise<void> {
    const { next } = record.pending!;
    const [kept, dropped] = committed ? [next, record] : [record, next];
    const statement = { q: unchanged(record), u: stateOf(kept) };
    const { n } = await this.commands.update(this.collection, [statement]);
    if (n > 0) await this.parts.discard(dropped, kept);
  }
}
