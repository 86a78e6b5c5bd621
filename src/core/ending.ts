import type { Residue } from './format/owner-token.js';
import { NOT_KEPT, type Result } from './format/result.js';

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
}

/** What the caller is about to get. */
export interface Answer {
  /** On HTTP: a 2xx, a 3xx, a 4xx, a 5xx or a refusal of ours, and a reply that was cut short. */
  readonly kind: 'success' | 'redirect' | 'rejection' | 'failure' | 'none';
  readonly result: Result;
  /** The work sent this answer itself, or chose its status. */
  readonly byWork?: boolean;
}

export const FAILURE: Answer = { kind: 'failure', result: NOT_KEPT };
export const NO_ANSWER: Answer = { kind: 'none', result: NOT_KEPT, byWork: true };

/** What becomes of the record. With a `Residue` it stays unfinished. */
export type Ending = 'undecided' | 'commit' | 'save' | 'not-kept' | 'free' | Residue;

/** The one place that decides how a call ended, for every way in. */
export function endingOf(facts: Readonly<Facts>, answer: Answer): Ending {
  const { work, inTransaction, doubt, retryAllowed, preempted, failedAfterwards } = facts;
  const isOwn = (work === 'returned' || work === 'running') && !preempted && !failedAfterwards;
  const isError = answer.kind === 'rejection' || answer.kind === 'failure';
  const saidNothingHappened =
    retryAllowed && (work === 'declined' || work === 'failed' || (isError && !!answer.byWork));
  const isResult =
    isOwn &&
    (answer.kind === 'success' ||
      answer.kind === 'redirect' ||
      (answer.kind === 'rejection' && !doubt && !saidNothingHappened));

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

/** Says why the answer must not go out, if it would mislead the caller. */
export function objectionTo(
  { work, doubt, inTransaction, preempted, failedAfterwards }: Readonly<Facts>,
  answer: Answer,
): 'unknown' | 'not-committed' | undefined {
  if (preempted) return undefined;
  if (inTransaction && answer.kind === 'none') return doubt ? 'unknown' : 'not-committed';
  // After a 4xx a client takes a new key, which could repeat the effect.
  const mayHaveEffect = doubt || (work === 'returned' && failedAfterwards && !inTransaction);
  return mayHaveEffect && answer.kind === 'rejection' ? 'unknown' : undefined;
}
