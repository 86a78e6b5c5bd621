import type { Document } from 'mongodb';
import type { Commands } from './commands.js';
import { AS_FOUND, stateOf, unchanged } from './documents.js';
import type { Found, RecordDocument, View } from './documents.js';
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
    this.receipts = new Receipts(commands, partsCollectionOf(collection), collection);
  }

  find(query: Document): Promise<Found[]> {
    return this.commands.find(this.collection, { projection: AS_FOUND, ...query });
  }

  async view(query: Document): Promise<View[]> {
    const found = await this.find(query);
    const outcomes = await this.receipts.read(
      found.flatMap(({ pending }) => pending?.receipt ?? []),
    );
    return found.map((record) => {
      const { pending } = record;
      const committed = pending && outcomes.get(pending.receipt);
      const isUndecided = pending !== undefined && committed === undefined;
      return { ...record, state: committed ? pending.next : record, isUndecided };
    });
  }

  async read(ids: string[]): Promise<Map<string, View>> {
    const views = await this.view({ filter: { _id: { $in: ids } } });
    return new Map(views.map((view) => [view._id, view]));
  }

  /** Applies or drops the record's pending save. False while its transaction is open. */
  settle(record: Found): Promise<boolean> {
    const pending = record.pending!;
    const settle = async (): Promise<boolean> => {
      const committed = await this.receipts.establish(pending, record.now);
      if (committed !== undefined) await this.conclude([record], committed);
      return committed !== undefined;
    };
    if (!this.settling.has(pending.receipt)) {
      const forget = (): boolean => this.settling.delete(pending.receipt);
      this.settling.set(pending.receipt, settle().finally(forget));
    }
    return this.settling.get(pending.receipt)!;
  }

  /** Like `settle`, for whoever knows the outcome. */
  async conclude(records: RecordDocument[], committed: boolean): Promise<void> {
    const endings = records.map((record) => {
      const { next } = record.pending!;
      const [kept, dropped] = committed ? [next, record] : [record, next];
      return { kept, dropped, statement: { q: unchanged(record), u: stateOf(kept) } };
    });
    const statements = endings.map(({ statement }) => statement);
    const { n } = await this.commands.update(this.collection, statements);
    // Without knowing which records have changed meanwhile, the parts are left to the clean-up.
    if (n < records.length) return;
    await Promise.all(endings.map(({ dropped, kept }) => this.parts.discard(dropped, kept)));
  }
}
