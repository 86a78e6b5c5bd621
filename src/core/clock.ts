/** A task that is due later. */
export interface Timer {
  cancel(): void;
  /** Lets the process end before the task is due. */
  unref(): this;
}

class NodeTimer implements Timer {
  constructor(private readonly timeout: NodeJS.Timeout) {}

  cancel(): void {
    clearTimeout(this.timeout);
  }

  unref(): this {
    this.timeout.unref();
    return this;
  }
}

/** All of this process's time. A test replaces these two methods to move it by hand. */
export const clock = {
  /** Milliseconds that only go forward. */
  now: (): number => performance.now(),
  after: (delayMs: number, task: () => void): Timer => new NodeTimer(setTimeout(task, delayMs)),
};

export function sleep(delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}

export class Timeout extends Error {}

/** Rejects with `Timeout` if `who` takes longer than `limitMs`. The call itself goes on. */
export function within<T>(limitMs: number, who: string, call: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(limitMs, () => {
      reject(new Timeout(`${who} did not answer in ${limitMs} ms.`));
    });
    const cancel = (): void => timer.cancel();
    call.then(cancel, cancel);
    call.then(resolve, reject);
  });
}
