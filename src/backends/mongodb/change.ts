import type { Document } from 'mongodb';
import type { RecordOperation } from '../shared/operations.js';
import type { Decision } from '../shared/record-rules.js';
import { NOW } from './commands.js';
import { stateOf, unchanged } from './documents.js';
import type { Pending, RecordDocument, State, View } from './documents.js';
import { LINK_WITHIN_MS, NO_CONTENT, type Parts } from './parts.js';

/** With `transaction`, a finish or an append is only noted on the record, as its pending save. */
export type Request = RecordOperation & {
  readonly transaction?: Pick<Pending, 'receipt' | 'session'>;
};

export type Writing = Extract<Decision, { head: unknown }>;

export interface Change {
  /** Matches the record that `after` replaces. Absent for a new one. */
  readonly filter?: Document;
  readonly after: RecordDocument;
}

function addedBy(decision: Writing): Buffer {
  if (decision.step === 'finish') return decision.result;
  return Buffer.from(decision.step === 'create' ? decision.label : decision.text);
}

/** Writes the parts that a decision needs, and gives the record as it is to be. */
export async function prepareChange(
  parts: Parts,
  { id, transaction }: Request,
  decision: Writing,
  before: View | undefined,
  now: number,
): Promise<Change> {
  const kept = decision.step === 'update' ? before!.state : NO_CONTENT;
  const content = await parts.extend(id, kept, addedBy(decision), now);
  const next = stateOf({ ...decision.head, ...content });
  const after = { _id: id, ...(transaction ? withPending(before!, next, transaction) : next) };
  if (!before) return { after };
  const filter = unchanged(before);
  // A write that is held up for longer could name parts which the clean-up has deleted.
  if (content.lastPart !== kept.lastPart) filter.$expr = { $lt: [NOW, now + LINK_WITHIN_MS] };
  return { filter, after };
}

/** A transaction's save leaves the lease as it is. */
function withPending(
  { state, now }: View,
  next: State,
  transaction: NonNullable<Request['transaction']>,
): Omit<RecordDocument, '_id'> {
  const { leaseEndsAt } = state;
  const pending = { ...transaction, savedAt: now, next: { ...next, leaseEndsAt } };
  return { ...stateOf(state), pending };
}

/** Matches if the record, or its absence, is still as it was read. It changes nothing. */
export function confirmation(id: string, record: View | undefined): Document {
  return { q: record ? unchanged(record) : { _id: id }, u: { $set: { _id: id } } };
}
