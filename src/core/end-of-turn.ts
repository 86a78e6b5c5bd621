import { scheduler } from 'node:timers/promises';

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
  let due: Promise<void> | undefined;
  const run = (): void => {
    due = undefined;
    job();
  };
  return () => void (due ??= endOfTurn().then(run));
}
