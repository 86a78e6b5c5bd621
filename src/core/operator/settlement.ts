import { IMPORTED } from '../format/caller-binding.js';
import type { CallerKind } from '../format/identity.js';
import { newOwnerToken } from '../format/owner-token.js';
import type { Result } from '../format/result.js';
import { show } from '../option-checks.js';
import type { Runtime } from '../runtime.js';
import type { Found } from './found.js';
import { CUT_OFF } from './import.js';
import { isOnly, RESOLVE, resultOf, type Outcome, type RecordResolution } from './resolution.js';
import { entryFor, obstacleTo, writeStep, type StepResolution } from './step-resolution.js';

export const RUNNING = 'The work is running. Wait until it finishes or its lease runs out.';

/** A resolution that has been checked against a record: why it cannot be, or what it will do. */
export type Settlement =
  | { readonly obstacle: string }
  /** `write` is false if the record has changed since. */
  | { readonly effect: string; readonly write: () => Promise<boolean> };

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
  return { effect, write: () => writeStep(runtime, id, record, entry) };
}

/** Of a finished record that was found by its id, only the result can tell. */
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

export function settleRecord(
  runtime: Runtime,
  found: Found,
  resolution: RecordResolution,
  { kind, ttlMs }: { kind: CallerKind | undefined; ttlMs: number },
): Settlement {
  const { id, record, saved } = found;
  const result = isOnly('free', resolution)
    ? undefined
    : resultOf(RESOLVE, kind ?? kindOf(found), resolution as Outcome);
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
  return { effect: effectOf(result, hasResult), write };
}
