import type { UnfinishedRecord } from '../backend.js';
import { messageOf } from '../events.js';
import type { StepState } from '../format/entry.js';
import { deriveKey, routeOf, type CallerKind } from '../format/identity.js';
import { residueOf } from '../format/owner-token.js';
import type { ReplyHeaders, StoredResult } from '../format/result.js';
import { decodeValue } from '../format/stored-form.js';
import type { Step } from '../journal.js';
import { show } from '../option-checks.js';
import { unansweredDecline } from '../steps/progress.js';
import { stateOf, type Found, type WaitsFor } from './found.js';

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

export interface RecordReport {
  /** Empty only for a listed record whose label cannot be read. */
  readonly id: string;
  /**
   * A finished record does not store `kind`, `operation`, `scope` or `key`. If it is found by its id,
   * the last three are empty, and `kind` is set only if it holds an HTTP reply.
   */
  readonly kind: CallerKind | undefined;
  readonly operation: string;
  readonly scope: string;
  readonly key: string;
  /** `rolled-back` is a transaction that did not commit. The next retry runs it again by itself. */
  readonly state:
    'in-progress' | 'unknown' | 'rolled-back' | 'finished' | 'not-kept' | 'unreadable';
  /** Why the record, or a part of it, cannot be read. */
  readonly unreadable?: string;
  /** Tells `resolve` which state you saw. */
  readonly revision: string;
  /** The fields from `route` to `waitsFor` are known only until the record finishes. */
  readonly route?: string;
  /** The route's pattern, or the scope of a service call. Fit for a metric's label. */
  readonly handler?: string;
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
  readonly waitsFor?: WaitsFor;
  /** The saved result of a finished record. */
  readonly result?:
    | { status: number; headers: ReplyHeaders; body: Buffer }
    | { value: unknown }
    | { error: unknown };
  /** The key that the work handed to its provider under this label, or in the step of this name. */
  readonly deriveKey: (label: string) => string;
}

function reportOnStep(step: Step, isRunning: boolean): StepReport {
  const { name, text, error } = step;
  const state = stateOf(step, isRunning);
  if (state === 'done') return { name, state, value: decodeValue(text!) };
  if (state !== 'declined') return { name, state, ...(error !== undefined && { error }) };
  const { status, body } = decodeValue(text!) as { status: number; body: unknown };
  return { name, state, status, body };
}

type Draft = { -readonly [Name in keyof RecordReport]: RecordReport[Name] };

function addResult(report: Draft, saved: StoredResult): void {
  const result = saved.kind === 'method' ? saved.outcome : saved;
  if (result.kind === 'not-kept' || result.kind === 'alias') {
    report.state = 'not-kept';
    return;
  }
  if (result.kind === 'reply') {
    const { status, headers, body } = result;
    report.kind ??= 'http';
    report.result = { status, headers, body };
  } else {
    const content = decodeValue(result.text);
    report.result = result.kind === 'value' ? { value: content } : { error: content };
  }
  report.state = 'finished';
}

function addUnfinished(report: Draft, found: Found, record: UnfinishedRecord): void {
  const { subject, journal } = found;
  const { error, note, method } = journal;
  const residue = residueOf(record.owner);
  if (record.leaseHeld) report.state = 'in-progress';
  else {
    report.state = residue === 'doubt' || residue === 'steps' ? 'unknown' : 'rolled-back';
    report.waitsFor = found.waitsFor;
  }
  // Redis gives nothing of a record in a newer format, so its age would be made up.
  if (record.label !== '') report.ageMs = record.ageMs;
  if (!subject) return;
  report.route = routeOf(subject);
  report.handler = found.handler;
  if (error !== undefined) report.error = error;
  const decline = journal.needsOperator ? unansweredDecline(journal) : undefined;
  if (decline) {
    const why = `The step ${show(decline.name)} threw a ${decline.status} after other steps had their effect, and nothing has undone those`;
    report.error = error ? `${why}: ${error}` : `${why}.`;
  }
  if (note !== undefined) report.note = decodeValue(note);
  if (method) report.resumable = { name: method.name, args: decodeValue(method.text) as unknown[] };
  if (residue === 'steps') {
    report.steps = journal.allSteps.map((step) => reportOnStep(step, record.leaseHeld));
  }
}

/**
 * A damaged record is reported as unreadable, and never throws. Fields are assigned, not spread:
 * V8 makes new hidden classes for each spread object that grows, over a kilobyte a record.
 */
export function reportOn(found: Found): RecordReport {
  const { id, record, saved } = found;
  const { kind, operation = '', scope = '', key = '' } = found.identity ?? {};
  const report: Draft = {
    id,
    kind,
    operation,
    scope,
    key,
    state: 'unreadable',
    revision: found.revision,
    deriveKey: derivingFrom(id),
  };
  let { unreadable } = found;
  try {
    if (saved) addResult(report, saved);
    else if (!record.result) addUnfinished(report, found, record);
  } catch (error) {
    unreadable ??= `A value in it is damaged: ${messageOf(error)}`;
  }
  if (unreadable === undefined) return report;
  report.unreadable = unreadable;
  if (report.state !== 'in-progress') report.state = 'unreadable';
  return report;
}

function derivingFrom(id: string): RecordReport['deriveKey'] {
  return (label) => {
    // A made-up key would find nothing at the provider, which reads as "it never happened".
    if (id === '') throw new Error("The record's label cannot be read, so its keys are not known.");
    return deriveKey(id, label);
  };
}
