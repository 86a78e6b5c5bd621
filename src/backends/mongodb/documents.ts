import { isDeepStrictEqual } from 'node:util';
import type { Document } from 'mongodb';
import type { Claim } from '../../core/backend.js';
import type { RecordOperation } from '../shared/operations.js';
import { newHead, type Head } from '../shared/record-rules.js';
import { NOW } from './commands.js';

/** A longer label or result goes into parts. So the records of a batch always fit into one reply. */
export const MAX_INLINE_BYTES = 32 * 1024;

/** A label or a result: the chain of parts that ends with `lastPart`, and then `tail`. */
export interface Content {
  readonly lastPart: string | null;
  readonly tail: Buffer;
}

export interface State extends Head, Content {}

/** What a transaction has saved. It is the record's state if that transaction has committed. */
export interface Pending {
  /** The id of the document that the transaction has inserted. */
  readonly receipt: string;
  /** The server's id of the transaction's session. */
  readonly session: Document;
  readonly savedAt: number;
  readonly next: State;
}

export interface RecordDocument extends State {
  readonly _id: string;
  readonly pending?: Pending;
}

/** A record as it was read, with the server's time at that moment. */
export interface Found extends RecordDocument {
  readonly now: number;
}

/** A record as it was read, with its pending save accounted for. */
export interface View extends Found {
  /** A transaction's save shows from the moment of its commit. */
  readonly state: State;
  /** Set while the transaction of the pending save may still commit. */
  readonly isUndecided: boolean;
}

export type Finish = Extract<RecordOperation, { action: 'finish' }>;

const STATE_FIELDS = [
  'version',
  'fingerprint',
  'owner',
  'finished',
  'claimedAt',
  'ttlMs',
  'expiresAt',
  'leaseEndsAt',
  'lastPart',
  'tail',
] as const satisfies (keyof State)[];

/** The projection that gives a `Found`. */
export const AS_FOUND = {
  ...Object.fromEntries(STATE_FIELDS.map((field) => [field, 1])),
  pending: 1,
  now: NOW,
};

/** Leaves out whatever else the object has. */
export function stateOf(source: State): State {
  const fields = STATE_FIELDS.map((field) => [field, source[field]]);
  return Object.fromEntries(fields) as State;
}

/** Matches the record only as it was read. Every write changes one of these fields. */
export function unchanged(record: RecordDocument): Document {
  const { _id, owner, finished, claimedAt, expiresAt, leaseEndsAt, pending } = record;
  const receipt = pending?.receipt ?? null;
  return { _id, owner, finished, claimedAt, expiresAt, leaseEndsAt, 'pending.receipt': receipt };
}

export function isSameRevision(
  one: RecordDocument | undefined,
  other: RecordDocument | undefined,
): boolean {
  return isDeepStrictEqual(one && unchanged(one), other && unchanged(other));
}

/** Inserts the claim's record, and leaves any record that is there as it is. */
export function claimStatement(claim: Claim): Document {
  const head = newHead(claim, 0);
  const given = { $literal: { ...head, lastPart: null, tail: Buffer.from(claim.label) } };
  const times = {
    claimedAt: NOW,
    expiresAt: { $add: [NOW, head.expiresAt] },
    leaseEndsAt: { $add: [NOW, head.leaseEndsAt] },
  };
  const record = { $cond: ['$owner', '$$ROOT', { $mergeObjects: [given, times] }] };
  return { q: { _id: claim.id }, u: [{ $replaceWith: record }], upsert: true };
}

const END_OF_TTL = { $add: ['$claimedAt', '$ttlMs'] };

/** Finishes the record with `$$save` in the plain case: its owner's, in time, and with no parts. */
const FINISH_IF_PLAIN = {
  $cond: [
    {
      $and: [
        { $eq: ['$owner', '$$save.owner'] },
        { $lt: [NOW, END_OF_TTL] },
        { $not: [{ $or: ['$finished', '$lastPart', '$pending'] }] },
      ],
    },
    { $mergeObjects: ['$$ROOT', '$$save', { finished: true, expiresAt: END_OF_TTL }] },
    '$$ROOT',
  ],
};

const FINISH_EACH = [
  {
    $replaceWith: {
      $let: {
        vars: { save: { $arrayElemAt: ['$$saves', { $indexOfArray: ['$$ids', '$_id'] }] } },
        in: FINISH_IF_PLAIN,
      },
    },
  },
];

/** One statement for all, which takes the server a third of the time of one for each. */
export function finishStatement(finishes: Finish[]): Document {
  const ids = finishes.map(({ id }) => id);
  const saves = finishes.map(({ owner, result }) => ({ owner, tail: result }));
  const q = { _id: ids.length === 1 ? ids[0] : { $in: ids } };
  return { q, u: FINISH_EACH, c: { ids, saves }, multi: ids.length > 1 };
}
