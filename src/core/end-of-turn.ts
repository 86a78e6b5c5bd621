import { scheduler } from 'node:timers/promises';

/** Long beside the few microseconds that a pause costs, and short beside a request. */
const SLOW_STEP_MS = 5;

let turn: Promise<void> | undefined;

/**
 * Resolves when the event loop has read all waiting input. Unlike `setImmediate`, the scheduler is
 * left alone by the fake timers of an app's tests, under which a turn would never end.
 */
export function endOfTurn(): Promise<void> {
  return (turn ??= scheduler.yield().then(() => (turn = undefined)));
}

/** Returns a function that has `job` run at the end of the turn, once however often it is called. */
export function oncePerTurn(job: () => void): () => void {
  let due = false;
  const run = (): void => {
    due = false;
    job();
  };
  return () => {
    if (due) return;
    due = true;
    void endOfTurn().then(run);
  };
}

/** After a slow step, lets timers and input through, so that the next does not add to the stall. */
export function pauseAfterSlowStep(startedAt: number): Promise<void> | undefined {
  // The first end may come straight after this step. A whole turn lies between it and the second.
  return performance.now() - startedAt < SLOW_STEP_MS ? undefined : endOfTurn().then(endOfTurn);
}
