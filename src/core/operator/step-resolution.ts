import type { UnfinishedRecord } from '../backend.js';
import { encodeEntry, type StepEntry } from '../format/entry.js';
import { newOwnerToken } from '../format/owner-token.js';
import { isPassing } from '../framework.js';
import { hasSucceeded, type Journal } from '../journal.js';
import { show } from '../option-checks.js';
import { checkJournal, type Runtime } from '../runtime.js';
import { checkName } from '../steps/step-options.js';
import { encodeGiven, RESOLVE } from './resolution.js';

export type StepResolution = { step: string } & (
  | /** The step had its effect, and this is its result. */ { value: unknown }
  | /** The provider said no, and the step is to throw this 4xx. */ {
      status: number;
      body?: unknown;
    }
  | /** The step had no effect: let it run again. */ { free: true }
);

/** Checks what an operator typed. */
export function entryFor(resolution: StepResolution): StepEntry {
  const { step: name, ...given } = resolution as { step: string } & Record<string, unknown>;
  const { value, free, status, body = '' } = given;
  checkName(`${RESOLVE} of a step`, name);
  const shape = Object.keys(given).sort().join();
  if (shape === 'free' && free === true) return { type: 'step', name, state: 'not-run' };
  if (shape === 'value') return { type: 'step', name, state: 'done', text: encodeGiven(value) };
  const code = Number.isInteger(status) ? (status as number) : 0;
  if (['status', 'body,status'].includes(shape) && code >= 400 && code < 500 && !isPassing(code)) {
    return {
      type: 'step',
      name,
      state: 'declined',
      status: code,
      text: encodeGiven({ status, body }),
    };
  }
  throw new TypeError(
    `${RESOLVE}: a step takes { step, value }, { step, free: true }, or { step, status, body } with a 4xx other than 408, 425 and 429, but got ${show(resolution)}.`,
  );
}

/** Says why the step cannot be given another outcome, if it cannot. */
export function obstacleTo({ name, state }: StepEntry, journal: Journal): string | undefined {
  checkJournal(journal);
  const steps = journal.allSteps;
  const step = journal.steps.get(name);
  if (!step) {
    const names = steps.map((each) => show(each.name)).join(', ') || 'none';
    throw new TypeError(`${RESOLVE}: the record has no step ${show(name)}. Its steps: ${names}.`);
  }
  if (step.state === 'done') {
    return 'The step has a result, on which later steps may have built. If that is wrong, finish the work by hand and resolve the whole record.';
  }
  if (step.state === 'not-kept' && state !== 'done') return 'The step did run. Give it a value.';
  const isAnswered = steps.some(
    (each) => hasSucceeded(each) && !each.isLate && each.firstEntry > step.lastEntry,
  );
  if (step.state !== 'declined' || !isAnswered) return undefined;
  return "A later step has run in answer to this step's error.";
}

/** False if the record has changed. The takeover is what keeps it from overruling a live owner. */
export async function writeStep(
  runtime: Runtime,
  id: string,
  { owner }: UnfinishedRecord,
  entry: StepEntry,
): Promise<boolean> {
  const { backend, keyring, limits } = runtime;
  const [ours, heir] = [newOwnerToken('steps'), newOwnerToken('steps')];
  const line = encodeEntry({ ...entry, byOperator: true }, id, keyring);
  return (
    (await runtime.inTime(backend.takeOver(id, owner, ours, limits.storeTimeoutMs))) &&
    runtime.inTime(backend.append(id, ours, heir, 0, line))
  );
}
