import type { Claim, LapsedPage, Replacement, StoredRecord } from '../../core/backend.js';

interface ByOwner {
  readonly id: string;
  readonly owner: string;
}

interface HandOver extends ByOwner {
  readonly newOwner: string;
  readonly leaseMs: number;
}

/** A place in the list of unfinished records, which is ordered by these two fields. */
export interface ListPlace {
  readonly expiresAt: number;
  readonly id: string;
}

/** A call of an `IdempotencyBackend` method on one record, as a value that can wait in a queue. */
export type RecordOperation =
  | ({ readonly action: 'claim' } & Claim)
  | { readonly action: 'read'; readonly id: string }
  | ({ readonly action: 'renew'; readonly leaseMs: number } & ByOwner)
  | ({ readonly action: 'append'; readonly text: string } & HandOver)
  | ({ readonly action: 'finish'; readonly result: Buffer; readonly restartTtl: boolean } & ByOwner)
  | ({ readonly action: 'release' } & ByOwner)
  | ({ readonly action: 'takeOver' } & HandOver)
  | ({
      readonly action: 'resolve';
      readonly finished: boolean;
      readonly replacement: Replacement | undefined;
    } & ByOwner);

export type Operation =
  | RecordOperation
  | { readonly action: 'list'; readonly after: ListPlace; readonly limit: number }
  /** Deletes up to `limit` expired records, of which none expired before `fromMs`. */
  | { readonly action: 'sweep'; readonly fromMs: number; readonly limit: number };

export interface Swept {
  readonly deleted: number;
  /** Where the next sweep may begin, to skip index entries that this one has left behind. */
  readonly reachedMs: number;
}

interface Answers {
  claim: StoredRecord | undefined;
  read: StoredRecord | undefined;
  list: LapsedPage;
  sweep: Swept;
}

/** What the method behind an operation resolves to. */
export type Answer<Action extends Operation['action'] = Operation['action']> =
  Action extends keyof Answers ? Answers[Action] : boolean;

const URGENT = new Set<Operation['action']>(['renew', 'append', 'finish', 'release']);

/** Whether the operation belongs to work that has begun. */
export const isUrgent = ({ action }: Operation): boolean => URGENT.has(action);

/** About how much text or result the operation carries. */
export function sizeOf(operation: Operation): number {
  switch (operation.action) {
    case 'claim':
      return operation.label.length;
    case 'append':
      return operation.text.length;
    case 'finish':
      return operation.result.length;
    case 'resolve':
      return operation.replacement?.result.length ?? 0;
    default:
      return 0;
  }
}
