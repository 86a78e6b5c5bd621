import { AsyncResource } from 'node:async_hooks';

/** Node fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** A task that is due later. `unref` lets the process end before that. */
export type Timer = { unref(): Timer };

/** All of this process's time. A test replaces these methods to move it by hand. */
export const clock = {
  /** Milliseconds that only go forward. */
  now: (): number => performance.now(),
  after: (delayMs: number, task: () => void): Timer => setTimeout(task, delayMs),
  cancel: (timer: Timer | undefined): void => clearTimeout(timer as NodeJS.Timeout),
  /** Changes when an app's test switches between real and fake timers. */
  source: (): unknown => setTimeout,
};

/** A timer that keeps neither the process alive, nor the context of the request that sets it. */
export const inBackground = AsyncResource.bind((delayMs: number, task: () => void): Timer =>
  clock.after(delayMs, task).unref(),
);

export function sleep(delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}

export class Timeout extends Error {
  static of(who: string, limitMs: number): Timeout {
    return new Timeout(`${who} did not answer in ${limitMs} ms.`);
  }
}

/** Rejects with `Timeout` if `who` takes longer than `limitMs`. The call itself goes on. */
export function within<T>(limitMs: number, who: string, call: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(limitMs, () => reject(Timeout.of(who, limitMs)));
    const cancel = (): void => clock.cancel(timer);
    call.then(cancel, cancel);
    call.then(resolve, reject);
  });
}
