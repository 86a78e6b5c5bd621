import type { Residue } from './format/owner-token.js';
import { NOT_KEPT, type Result } from './format/result.js';
import { isPassing } from './framework.js';
import type { Progress } from './steps/progress.js';

/** What is known of an attempt. */
export interface Facts {
  /** Work that threw has `declined` if the error was its answer, and has `failed` otherwise. */
  work: 'not-started' | 'running' | 'returned' | 'declined' | 'failed';
  readonly inTransaction: boolean;
  /** What earlier attempts on the record left behind. */
  readonly inherited: Residue | undefined;
  /** An effect may exist that nobody can account for. Only a result of the work settles that. */
  doubt: boolean;
  /** The app has said that nothing happened. */
  retryAllowed: boolean;
  derivedKey: boolean;
  /** Something stopped waiting for the work and answered in its place, as a timeout does. */
  preempted: boolean;
  /** The work returned, and then an interceptor threw. */
  failedAfterwards: boolean;
  /** Set for work in steps, once its answer is there. */
  steps?: StepFacts | undefined;
}

export interface StepFacts {
  readonly progress: Progress;
  /** The `@Resumable()` method has returned, or has thrown a 4xx that is final. */
  readonly methodEnded: boolean;
  /** The record is finished with that method's result, and this attempt only makes the answer. */
  readonly onlyAnswers: boolean;
}

/** What the caller is about to get. */
export interface Answer {
  /** On HTTP: a 2xx, a 3xx, a 4xx, a 5xx or a refusal of ours, and a reply that was cut short. */
  readonly kind: 'success' | 'redirect' | 'rejection' | 'failure' | 'none';
  readonly result: Result;
  readonly status?: number | undefined;
  /** The work sent this answer itself, or chose its status. */
  readonly byWork?: boolean;
}

export const FAILURE: Answer = { kind: 'failure', result: NOT_KEPT };
export const NO_ANSWER: Answer = { kind: 'none', result: NOT_KEPT, byWork: true };

/** A 2xx or a redirect, after which the caller counts on the work. */
export function isAcceptance({ kind }: Answer): boolean {
  return kind === 'success' || kind === 'redirect';
}

function isError({ kind }: Answer): boolean {
  return kind === 'rejection' || kind === 'failure';
}

/**
 * What becomes of the record. `method` finishes it with the result of its `@Resumable()` method,
 * and `keep` leaves it so. With a `Residue` it stays unfinished.
 */
export type Ending =
  'undecided' | 'commit' | 'save' | 'not-kept' | 'method' | 'keep' | 'free' | Residue;

/** Decides how a call ended, for every way in. `progressOf` sums up its steps for this. */
export function endingOf(facts: Readonly<Facts>, answer: Answer): Ending {
  if (facts.steps) return endingInSteps(facts, facts.steps, answer);
  const { work, inTransaction, doubt, retryAllowed, preempted, failedAfterwards } = facts;
  const isOwn = (work === 'returned' || work === 'running') && !preempted && !failedAfterwards;
  const saidNothingHappened =
    retryAllowed &&
    (work === 'declined' || work === 'failed' || (isError(answer) && !!answer.byWork));
  const isResult =
    isOwn &&
    (isAcceptance(answer) || (answer.kind === 'rejection' && !doubt && !saidNothingHappened));

  // Work that has sent its result may go on after it, but a commit has to wait for its end.
  if (work === 'running') return isResult && !inTransaction ? 'save' : 'undecided';
  if (isResult) return inTransaction ? 'commit' : 'save';

  const answerIsLost = preempted || answer.kind === 'none';
  if (work === 'returned' && answerIsLost && !inTransaction) return 'not-kept';
  if (doubt) return 'doubt';
  if (work === 'not-started' || inTransaction || saidNothingHappened) {
    return endingWithoutEffect(facts, answer);
  }
  // An interceptor that holds a transaction of the app's may have failed while it committed.
  if (work === 'returned') return 'doubt';
  if (answerIsLost) return work === 'declined' ? 'not-kept' : 'doubt';
  // A filter may turn an error of the app's own into a 4xx, but a 2xx would hide it.
  const hidesFailure = work === 'failed' && answer.kind === 'success';
  return answer.kind === 'failure' || hidesFailure ? 'doubt' : 'save';
}

/** Every effect is inside a step, so an answer that is not final only leaves the steps to go on. */
function endingInSteps(facts: Readonly<Facts>, steps: StepFacts, answer: Answer): Ending {
  if (facts.work === 'running') return 'undecided';
  const isFinal = isFinalInSteps(facts, steps, answer);
  if (steps.onlyAnswers) return isFinal && steps.methodEnded ? 'save' : 'keep';
  if (steps.progress === 'none') {
    if (facts.doubt) return 'doubt';
    const isWithdrawn = facts.retryAllowed && answer.kind === 'rejection';
    return isFinal && !isWithdrawn ? 'save' : endingWithoutEffect(facts, answer);
  }
  if (isFinal) return 'save';
  return steps.methodEnded ? 'method' : 'steps';
}

function isFinalInSteps(facts: Readonly<Facts>, { progress }: StepFacts, answer: Answer): boolean {
  const { work, preempted, failedAfterwards } = facts;
  if (work === 'not-started' || preempted || failedAfterwards || progress === 'open') return false;
  if (answer.kind === 'rejection') return progress !== 'partial' && !isPassing(answer.status);
  if (!isAcceptance(answer)) return false;
  // An envelope or a filter may have turned the work's 4xx into this.
  return work === 'declined' ? progress !== 'partial' : work !== 'failed';
}

function objectionInSteps(facts: Readonly<Facts>, steps: StepFacts, answer: Answer): Objection {
  if (steps.onlyAnswers && !steps.methodEnded) return isError(answer) ? 'not-kept' : undefined;
  if (steps.progress === 'none') return undefined;
  if (isFinalInSteps(facts, steps, answer)) return undefined;
  if (answer.kind === 'rejection') return isPassing(answer.status) ? undefined : 'unknown';
  // The work has caught the error of a step, and tells of a success that is none.
  const isOwn = (facts.work === 'returned' || facts.work === 'running') && !facts.failedAfterwards;
  return isOwn && !isError(answer) && steps.progress === 'open' ? 'unknown' : undefined;
}

/** The work never started, was rolled back or said that nothing happened. */
function endingWithoutEffect(facts: Readonly<Facts>, answer: Answer): Ending {
  const { work, inherited, preempted, failedAfterwards } = facts;
  const saidNo =
    (work === 'declined' || answer.kind === 'rejection') && !preempted && !failedAfterwards;
  // No rollback undoes what a provider did with a derived key.
  const usedProvider = facts.inTransaction && facts.derivedKey;
  const needsOperator = inherited === 'rolled-back' || (usedProvider && !saidNo);

  // Whatever made the 2xx may have done the job another way, so the work must not run as well.
  if (answer.kind === 'success') return needsOperator ? 'doubt' : 'save';
  if (needsOperator) return 'rolled-back';
  return usedProvider || inherited === 'rejected' ? 'rejected' : 'free';
}

type Objection = 'unknown' | 'not-committed' | 'not-kept' | undefined;

/** Says why the answer must not go out, if it would mislead the caller. */
export function objectionTo(facts: Readonly<Facts>, answer: Answer): Objection {
  const { work, doubt, inTransaction, preempted, failedAfterwards, steps } = facts;
  if (preempted) return undefined;
  if (steps) return objectionInSteps(facts, steps, answer);
  if (inTransaction && answer.kind === 'none') return doubt ? 'unknown' : 'not-committed';
  // After a 4xx a client takes a new key, which could repeat the effect.
  const mayHaveEffect = doubt || (work === 'returned' && failedAfterwards && !inTransaction);
  return mayHaveEffect && answer.kind === 'rejection' ? 'unknown' : undefined;
}
