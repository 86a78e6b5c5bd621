import { IMPORTED } from '../format/caller-binding.js';
import type { StepEntry } from '../format/entry.js';
import type { CallerKind } from '../format/identity.js';
import { newOwnerToken } from '../format/owner-token.js';
import { UNSTORED_HEADERS, type Result } from '../format/result.js';
import { hasSucceeded, type Journal } from '../journal.js';
import { show } from '../option-checks.js';
import type { Runtime } from '../runtime.js';
import type { Found } from './found.js';
import { CUT_OFF } from './import.js';
import { isOnly, RESOLVE, resultOf, type Outcome, type RecordResolution } from './resolution.js';
import { entryFor, obstacleTo, writeStep, type StepResolution } from './step-resolution.js';

export const RUNNING = 'The work is running. Wait until it finishes or its lease runs out.';

/** Why a change cannot be made, or what it will do. */
export type Preview = { readonly obstacle: string } | Prospect;

interface Prospect {
  readonly effect: string;
  /** What this record adds to the effect, and an operator may not expect. */
  readonly warnings: readonly string[];
}

/** A resolution that has been checked against a record. `write` is false if the record has changed since. */
export type Settlement =
  { readonly obstacle: string } | (Prospect & { readonly write: () => Promise<boolean> });

export function settleStep(runtime: Runtime, found: Found, resolution: StepResolution): Settlement {
  const { id, record, journal } = found;
  const entry = entryFor(resolution);
  if (record.result) {
    return { obstacle: 'The record has finished, and its steps have ended with it.' };
  }
  if (record.leaseHeld) return { obstacle: RUNNING };
  if (record.fingerprint === IMPORTED) return { obstacle: CUT_OFF };
  const obstacle = found.unreadable ?? obstacleTo(entry, journal);
  if (obstacle) return { obstacle };
  const step = `The step ${show(entry.name)}`;
  const effect =
    entry.state === 'not-run'
      ? `${step} will run again. If it did take effect, that happens twice.`
      : `${step} will not run again, and ${entry.status ? `throws a ${entry.status}` : 'gives this value'}. The rest of the work can go on.`;
  const warnings = warningsOfStep(entry, journal);
  return { effect, warnings, write: () => writeStep(runtime, id, record, entry) };
}

function warningsOfStep({ state, status }: StepEntry, journal: Journal): string[] {
  if (state === 'done') {
    return ['The value cannot be changed later, and must have the shape that the step returns.'];
  }
  const done = journal.allSteps.filter(hasSucceeded).map(({ name }) => show(name));
  if (state !== 'declined' || done.length === 0) return [];
  const unlessUndone = `Unless the work catches it and undoes the steps that are done (${done.join(', ')})`;
  return [
    status === 402
      ? `A 402 is final, and tells the customer that nothing was paid. ${unlessUndone}, they stay.`
      : `${unlessUndone}, the record will wait for you again. Then undo them by hand, and resolve the whole record.`,
  ];
}

/** A finished record that was found by its id has no identity, so its result must tell the kind. */
function kindOf({ identity, saved }: Found): CallerKind | 'other' | undefined {
  if (identity) return identity.kind;
  if (saved?.kind === 'reply') return 'http';
  return saved?.kind === 'value' || saved?.kind === 'error' ? 'other' : undefined;
}

function effectOf(result: Result | undefined, hasResult: boolean): string {
  if (!result) {
    return 'The record will be deleted, and the next retry runs all of the work again. What did take effect then happens twice.';
  }
  if (result.kind === 'not-kept') {
    return 'All that the record holds will be erased for good. Retries get a 410, and the work does not run again.';
  }
  const answer = result.kind === 'reply' ? `this ${result.status} reply` : 'this value';
  return hasResult
    ? `The saved result, which callers may have seen, will be replaced for good. Retries get ${answer}.`
    : `Retries get ${answer}, and the work does not run again.`;
}

function warningOf({ record, journal, unreadable }: Found, isFreed: boolean): string | undefined {
  if (unreadable) return 'The record cannot be read, so nothing shows what its work has done.';
  if (record.result)
    return isFreed ? 'The work has finished, and will run a second time.' : undefined;
  if (!journal.allSteps.some(hasSucceeded)) return undefined;
  return isFreed
    ? 'Steps that are done will run a second time. To avoid that, free only one step.'
    : 'Steps that have not run yet never will.';
}

function warningsOfOutcome(outcome: RecordResolution, isKindKnown: boolean): string[] {
  const warnings = Object.keys(('headers' in outcome && outcome.headers) || {})
    .filter((name) => UNSTORED_HEADERS.has(name.toLowerCase()))
    .map((name) => `A saved reply has no ${name}, so that header is left out.`);
  if (!isKindKnown && ('status' in outcome || 'value' in outcome)) {
    warnings.push(
      'Its id does not tell whether it takes a reply or a value, and the wrong one fails every retry. Find it by its key and scope to be sure.',
    );
  }
  return warnings;
}

export function settleRecord(
  runtime: Runtime,
  found: Found,
  resolution: RecordResolution,
  { kind, ttlMs }: { kind: CallerKind | undefined; ttlMs: number },
): Settlement {
  const { id, record, saved } = found;
  const knownKind = kind ?? kindOf(found);
  const result = isOnly('free', resolution)
    ? undefined
    : resultOf(RESOLVE, knownKind, resolution as Outcome);
  if (!record.result && record.leaseHeld) return { obstacle: RUNNING };
  const finished = record.result !== undefined;
  const hasResult = finished && saved?.kind !== 'not-kept';
  if (hasResult && !result) {
    return {
      obstacle: 'The record has a result, which callers may have seen. Replace or erase it.',
    };
  }
  if (hasResult && !saved && result?.kind !== 'not-kept') {
    return { obstacle: `A result that cannot be read can only be erased. ${found.unreadable}` };
  }
  const write = (): Promise<boolean> => {
    const replacement = result && {
      owner: newOwnerToken('doubt'),
      result: runtime.pack(id, result, { maxResponseBytes: Infinity, ttlMs }),
      ttlMs,
    };
    const revision = { owner: record.owner, finished };
    return runtime.inTime(runtime.backend.resolve(id, revision, replacement));
  };
  const warnings = [
    warningOf(found, !result),
    ...warningsOfOutcome(resolution, knownKind !== undefined),
  ].filter((warning) => warning !== undefined);
  return { effect: effectOf(result, hasResult), warnings, write };
}
