import { scheduler } from 'node:timers/promises';

/** A few milliseconds of fingerprinting, beside which a pause costs nothing. */
const LARGE_PAYLOAD_BYTES = 256 * 1024;

let turn: Promise<void> | undefined;
let pause: Promise<void> | undefined;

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

/**
 * After a large payload, lets timers and input through, so that the work does not add to the stall
 * of the fingerprint. Calls that come meanwhile wait too, which keeps them in their order.
 */
export function pauseAfter(payloadBytes: number): Promise<void> | undefined {
  if (payloadBytes < LARGE_PAYLOAD_BYTES) return pause;
  // The first end may come straight after this step. A whole turn lies between it and the second.
  const own = endOfTurn()
    .then(endOfTurn)
    .then(() => {
      if (pause === own) pause = undefined;
    });
  return (pause = own);
}
