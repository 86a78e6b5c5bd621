import { hasSucceeded, isSaved, type Journal, type Step } from '../journal.js';

/** Which answers may be the last word on work in steps. */
export type Progress =
  /** No attempt has begun a step, so nothing has happened. */
  | 'none'
  /** A step is in doubt, or was wanted and could not start: no answer is final. */
  | 'open'
  /** A success is final, but a 4xx would hide the effect of a step. */
  | 'partial'
  | 'settled';

/** What one run of the work did with its steps. */
export interface Run {
  readonly reached: ReadonlySet<string>;
  readonly wasStopped: boolean;
  /** A step threw an error that is not saved. */
  readonly stepFailed: boolean;
  /** The work, or its `@Resumable()` method, threw something other than a final 4xx. */
  readonly workFailed: boolean;
  /** The work returned, so if it has failed, it has caught its method's error. */
  readonly workReturned: boolean;
}

/** A step that threw a 4xx other than 402, while another succeeded and no later step undid that. */
export function unansweredDecline(journal: Journal): Step | undefined {
  const steps = journal.allSteps;
  const successes = steps.filter(hasSucceeded);
  const [late, inTime] = [
    successes.filter((it) => it.isLate),
    successes.filter((it) => !it.isLate),
  ];
  const undoBegan = Math.max(...inTime.map((step) => step.firstEntry));
  // A branch that went on after the error escaped is no undo, and no earlier undo covers it.
  const isCovered = late.every((step) => step.lastEntry < undoBegan);
  const isUnanswered = ({ state, status, lastEntry }: Step): boolean =>
    state === 'declined' && status !== 402 && !(lastEntry < undoBegan && isCovered);
  return successes.length > 0 ? steps.find(isUnanswered) : undefined;
}

/** A step inside another's work is not reached again once that one is saved. */
function encloses(outer: Step, inner: Step): boolean {
  return isSaved(outer) && outer.firstEntry < inner.firstEntry && inner.lastEntry < outer.lastEntry;
}

export function progressOf(journal: Journal, run: Run): Progress {
  const steps = journal.allSteps;
  if (steps.length === 0) return 'none';
  const isInDoubt = (step: Step): boolean => step.state === 'in-doubt' && step.remedy !== 'skip';
  if (run.wasStopped || steps.some(isInDoubt)) return 'open';
  // A filter may give a 4xx to any error, and only a step's own 4xx shows that it was no bug.
  const isExplained = !run.stepFailed && steps.some(({ state }) => state === 'declined');
  if (run.workFailed && run.workReturned && !isExplained) return 'open';

  const reached = steps.filter(({ name }) => run.reached.has(name));
  const wasMissed = (step: Step): boolean =>
    !run.reached.has(step.name) && !reached.some((outer) => encloses(outer, step));
  if (steps.some((step) => isSaved(step) && wasMissed(step))) return 'partial';
  if (!steps.some(hasSucceeded)) return 'settled';
  const hasFailed = run.stepFailed || (run.workFailed && !isExplained);
  return hasFailed || unansweredDecline(journal) ? 'partial' : 'settled';
}
