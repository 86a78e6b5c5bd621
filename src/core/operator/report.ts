import type { StoredRecord } from '../backend.js';
import { deriveKey, readLabel, type Identity } from '../format/identity.js';
import { residueOf } from '../format/owner-token.js';
import type { KeptResult, ReplyHeaders } from '../format/result.js';
import { decodeValue } from '../format/stored-form.js';
import type { Runtime } from '../runtime.js';

export interface RecordReport extends Identity {
  /** `rolled-back` is a transaction that did not commit. The next retry runs it again by itself. */
  readonly state: 'in-progress' | 'unknown' | 'rolled-back' | 'finished' | 'not-kept';
  /** Changes whenever the record changes hands or finishes. `resolve` needs it. */
  readonly revision: string;
  /** Known until the record finishes. */
  readonly route?: string;
  /** Known until the record finishes. */
  readonly ageMs?: number;
  /** The message of the last error that left the record unfinished. */
  readonly error?: string;
  /** The saved result of a finished record. */
  readonly result?:
    | { status: number; headers: ReplyHeaders; body: Buffer }
    | { value: unknown }
    | { error: unknown };
  /** The key that the work handed to its provider under this label. */
  readonly deriveKey: (label: string) => string;
}

export function revisionOf(record: StoredRecord): string {
  return `${record.owner}.${record.result ? 1 : 0}`;
}

function readable(result: KeptResult): NonNullable<RecordReport['result']> {
  if (result.kind === 'reply') {
    return { status: result.status, headers: result.headers, body: result.body };
  }
  const content = decodeValue(result.text);
  return result.kind === 'value' ? { value: content } : { error: content };
}

/** An entry whose key is gone must not keep the operator from the record. */
function opened({ keyring }: Runtime, id: string, entry: Buffer | undefined): { error?: string } {
  try {
    return entry ? (JSON.parse(keyring.open(id, entry).toString()) as object) : {};
  } catch {
    return {};
  }
}

/** A record, and the id under which it is stored. */
export type Found = { readonly id: string; readonly record: StoredRecord };

export function reportOn(
  runtime: Runtime,
  identity: Identity,
  { id, record }: Found,
): RecordReport {
  const derive = (label: string): string => deriveKey(id, label);
  const common = { ...identity, revision: revisionOf(record), deriveKey: derive };
  if (record.result) {
    const result = runtime.unpack(id, record.result);
    return result.kind === 'not-kept' || result.kind === 'alias'
      ? { ...common, state: 'not-kept' }
      : { ...common, state: 'finished', result: readable(result) };
  }
  const { subject, entries } = readLabel(record.label);
  const lapsed = residueOf(record.owner) === 'doubt' ? 'unknown' : 'rolled-back';
  const state = record.leaseHeld ? 'in-progress' : lapsed;
  const error = opened(runtime, id, entries.at(-1));
  return { ...common, state, route: subject.route, ageMs: record.ageMs, ...error };
}
