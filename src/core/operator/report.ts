import { hash } from 'node:crypto';
import type { StoredRecord, UnfinishedRecord } from '../backend.js';
import type { StepState } from '../format/entry.js';
import { deriveKey, subjectOf, type Identity } from '../format/identity.js';
import { residueOf } from '../format/owner-token.js';
import type { ReplyHeaders, StoredResult } from '../format/result.js';
import { decodeValue } from '../format/stored-form.js';
import { Journal, type Step } from '../journal.js';
import type { Runtime } from '../runtime.js';

export interface StepReport {
  readonly name: string;
  readonly state: Exclude<StepState, 'started'> | 'running';
  /** The result of a step that is done. */
  readonly value?: unknown;
  /** The 4xx of a step that declined. */
  readonly status?: number;
  readonly body?: unknown;
  /** The message of any other error that it threw. */
  readonly error?: string;
}

export interface RecordReport extends Identity {
  /** `rolled-back` is a transaction that did not commit. The next retry runs it again by itself. */
  readonly state: 'in-progress' | 'unknown' | 'rolled-back' | 'finished' | 'not-kept';
  /** Tells `resolve` which state you saw. */
  readonly revision: string;
  /** Known until the record finishes, as are the six fields after it. */
  readonly route?: string;
  readonly ageMs?: number;
  /** The message of the last error that left the record unfinished. */
  readonly error?: string;
  /** What the work last gave to `attempt.note()`. */
  readonly note?: unknown;
  /** The steps that have begun, in that order. */
  readonly steps?: readonly StepReport[];
  /** The name of the `@Resumable()` method, and its arguments without the attempt. */
  readonly resumable?: { readonly name: string; readonly args: unknown[] };
  /** Who has to act on a record that has lapsed: a person, the background, or its client. */
  readonly waitsFor?: 'operator' | 'recovery' | 'retry';
  /** The saved result of a finished record. */
  readonly result?:
    | { status: number; headers: ReplyHeaders; body: Buffer }
    | { value: unknown }
    | { error: unknown };
  /** The key that the work handed to its provider under this label, or in the step of this name. */
  readonly deriveKey: (label: string) => string;
}

/** A record, the id under which it is stored, and its entries. A finished record has none. */
export interface Found {
  readonly id: string;
  readonly record: StoredRecord;
  readonly journal: Journal;
}

export function withJournal({ keyring }: Runtime, id: string, record: StoredRecord): Found {
  return { id, record, journal: Journal.read(record.result ? '' : record.label, id, keyring) };
}

function stateOf({ state, remedy }: Step, isRunning: boolean): StepReport['state'] {
  if (state !== 'started') return state;
  if (isRunning) return 'running';
  return remedy === 'transaction' ? 'not-run' : 'in-doubt';
}

/** Each retry of work in steps changes the owner, so there the steps themselves are compared. */
export function revisionOf({ record, journal }: Found): string {
  if (journal.steps.size === 0) return `${record.owner}.${record.result ? 1 : 0}`;
  const steps = journal.allSteps.map((step) => {
    const state = stateOf(step, false);
    // When a step last ran matters only if that run may have had an effect.
    return [step.name, state, state === 'not-run' ? 0 : step.lastStartMs];
  });
  return hash('sha256', JSON.stringify([record.fingerprint, steps]), 'base64url');
}

function reportOnStep(step: Step, isRunning: boolean): StepReport {
  const { name, text, error } = step;
  const state = stateOf(step, isRunning);
  if (state === 'done') return { name, state, value: decodeValue(text!) };
  if (state !== 'declined') return { name, state, ...(error !== undefined && { error }) };
  const { status, body } = decodeValue(text!) as { status: number; body: unknown };
  return { name, state, status, body };
}

type Details = Omit<RecordReport, keyof Identity | 'revision' | 'deriveKey'>;

function detailsOfResult(saved: StoredResult): Details {
  const result = saved.kind === 'method' ? saved.outcome : saved;
  if (result.kind === 'not-kept' || result.kind === 'alias') return { state: 'not-kept' };
  if (result.kind === 'reply') {
    const { status, headers, body } = result;
    return { state: 'finished', result: { status, headers, body } };
  }
  const content = decodeValue(result.text);
  return {
    state: 'finished',
    result: result.kind === 'value' ? { value: content } : { error: content },
  };
}

function detailsOfUnfinished(record: UnfinishedRecord, journal: Journal): Details {
  const { leaseHeld, ageMs } = record;
  const { error, note, method } = journal;
  const residue = residueOf(record.owner);
  const steps = journal.allSteps.map((step) => reportOnStep(step, leaseHeld));
  const common = {
    route: subjectOf(record.label).route,
    ageMs,
    ...(error !== undefined && { error }),
    ...(note !== undefined && { note: decodeValue(note) }),
    ...(residue === 'steps' && { steps }),
    ...(method && {
      resumable: { name: method.name, args: decodeValue(method.text) as unknown[] },
    }),
  };
  if (leaseHeld) return { ...common, state: 'in-progress' };
  if (residue === 'doubt') return { ...common, state: 'unknown', waitsFor: 'operator' };
  if (residue === 'steps')
    return { ...common, state: 'unknown', waitsFor: journal.waitsFor(ageMs) };
  return { ...common, state: 'rolled-back', waitsFor: 'retry' };
}

export function reportOn(runtime: Runtime, identity: Identity, found: Found): RecordReport {
  const { id, record, journal } = found;
  const details = record.result
    ? detailsOfResult(runtime.unpack(id, record.result))
    : detailsOfUnfinished(record, journal);
  const derive = (label: string): string => deriveKey(id, label);
  return { ...identity, ...details, revision: revisionOf(found), deriveKey: derive };
}
