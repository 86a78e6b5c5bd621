import { AsyncResource } from 'node:async_hooks';
import { clock, type Timer } from './clock.js';

export interface Retry {
  /** Rejects while the backend does not answer. */
  readonly run: () => Promise<void>;
  readonly giveUpAt: number;
}

const PAUSE_MS = 200;
/** A backend that is still down gets only this many calls in a round. */
const PROBE_SIZE = 8;
const CHUNK_SIZE = 256;
const TRIES_PER_COPY = 4;

/**
 * A driver keeps every write that it sent to a hung backend, so sending one on each try would fill
 * the memory. It may also drop a write without a word, so never sending again would lose it. Here
 * every fourth try sends a copy, as does the try after a failure. The others wait for the last copy.
 */
export function withFewCopies<T>(write: () => Promise<T>): () => Promise<T> {
  let tries = 0;
  let latest: Promise<T>;
  return () => {
    if (tries++ % TRIES_PER_COPY === 0) {
      latest = new Promise((resolve) => resolve(write()));
      latest.catch(() => (tries = 0));
    }
    return latest;
  };
}

/** Repeats the writes that a backend missed, on one timer, without flooding it while it is down. */
export class RetryQueue {
  private readonly retries = new Set<Retry>();
  private timer: Timer | undefined;
  private stopped = false;

  get size(): number {
    return this.retries.size;
  }

  add(retry: Retry): void {
    if (this.stopped) return;
    // The timer is shared, and its listeners must not see the context of the call that set it.
    this.retries.add({ ...retry, run: AsyncResource.bind(retry.run) });
    this.timer ??= clock.after(PAUSE_MS, () => void this.round());
  }

  stop(): void {
    this.stopped = true;
    this.retries.clear();
    clock.cancel(this.timer);
  }

  private async round(): Promise<void> {
    const now = clock.now();
    for (const retry of this.retries) if (now >= retry.giveUpAt) this.retries.delete(retry);
    const due = Array.from(this.retries);
    for (let size = PROBE_SIZE; due.length > 0 && !this.stopped; size = CHUNK_SIZE) {
      const answers = await Promise.all(due.splice(0, size).map((each) => this.attempt(each)));
      if (!answers.includes(true)) break;
    }
    this.timer = this.size > 0 ? clock.after(PAUSE_MS, () => void this.round()) : undefined;
  }

  private async attempt(retry: Retry): Promise<boolean> {
    try {
      await retry.run();
      this.retries.delete(retry);
      return true;
    } catch {
      // To the back, so that a write that always fails does not block the others.
      if (this.retries.delete(retry)) this.retries.add(retry);
      return false;
    }
  }
}
