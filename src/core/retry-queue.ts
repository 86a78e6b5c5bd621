export interface Retry {
  /** Rejects while the backend does not answer. A number asks for another go after that many ms. */
  readonly run: () => Promise<number | void>;
  readonly giveUpAt: number;
  notBefore?: number;
}

const PAUSE_MS = 200;
/** A backend that is still down gets only this many calls in a round. */
const PROBE_SIZE = 8;
const CHUNK_SIZE = 256;
const GOES_PER_COPY = 4;

/**
 * The client of a hung backend keeps each copy of a write, and may also drop one silently. So until
 * a copy fails, only some goes send another, and the rest wait for the latest.
 */
export function sparingly<T>(write: () => Promise<T>): () => Promise<T> {
  let goes = 0;
  let latest: Promise<T>;
  return () => {
    if (goes++ % GOES_PER_COPY === 0) {
      latest = new Promise((resolve) => resolve(write()));
      latest.catch(() => (goes = 0));
    }
    return latest;
  };
}

/** Repeats the writes that a backend missed, on one timer, without flooding it while it is down. */
export class RetryQueue {
  private readonly retries = new Set<Retry>();
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  get size(): number {
    return this.retries.size;
  }

  add(retry: Retry): void {
    if (this.stopped) return;
    this.retries.add(retry);
    this.timer ??= setTimeout(() => void this.round(), PAUSE_MS);
  }

  stop(): void {
    this.stopped = true;
    this.retries.clear();
    clearTimeout(this.timer);
  }

  private async round(): Promise<void> {
    let chunk: Retry[] = [];
    let chunkSize = PROBE_SIZE;
    let unvisited = this.retries.size;
    const now = performance.now();
    for (const retry of this.retries) {
      if (now >= retry.giveUpAt) this.retries.delete(retry);
      else if (now >= (retry.notBefore ?? 0)) chunk.push(retry);
      if (--unvisited > 0 && chunk.length < chunkSize) continue;

      const answers = await Promise.all(chunk.map((each) => this.attempt(each)));
      if (unvisited === 0 || !answers.includes(true)) break;
      chunk = [];
      chunkSize = CHUNK_SIZE;
    }
    this.timer = this.size > 0 ? setTimeout(() => void this.round(), PAUSE_MS) : undefined;
  }

  private async attempt(retry: Retry): Promise<boolean> {
    try {
      const againInMs = await retry.run();
      if (typeof againInMs === 'number') retry.notBefore = performance.now() + againInMs;
      else this.retries.delete(retry);
      return true;
    } catch {
      // To the back, so that a write that always fails does not block the others.
      if (this.retries.delete(retry)) this.retries.add(retry);
      return false;
    }
  }
}
