import { setImmediate } from 'node:timers';

// Taken now, so that a test's fake timers do not hold up requests.
const schedule = setImmediate;

let turn: Promise<void> | undefined;

/**
 * Resolves when the event loop has read all waiting input. Requests that go through each step
 * together, as they do behind a shared backend's batches, cost a busy server much less CPU.
 */
export function endOfTurn(): Promise<void> {
  return (turn ??= new Promise((resolve) => {
    schedule(() => {
      turn = undefined;
      resolve();
    });
  }));
}
