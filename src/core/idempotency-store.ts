import { checkOptions, checkText, show, wholeNumber } from './option-checks.js';

const WORDS = ['run', 'wait', 'conflict'] as const;

const TTL = wholeNumber('milliseconds', 1);

/** Keeps a small store from sweeping at almost every call. */
const MIN_SWEEP_SIZE = 1000;

interface Entry<Response> {
  readonly fingerprint: string;
  /** `-Infinity` once released, which makes it expired. */
  madeAt: number;
  state: 'running' | 'finished';
  response: Response | undefined;
}

/** The rules of a record in one synchronous object. The caller passes the time `t`, in milliseconds. */
export class IdempotencyStore<Response = string> {
  /** Only `sweep` deletes. In a large Map, V8 takes longer for each round of deleting and adding one key. */
  private readonly entries = new Map<string, Entry<Response>>();
  private sweptAt = 0;
  private sizeAfterSweep = 0;
  private now = 0;

  constructor(private readonly ttlMs: number) {
    checkOptions('IdempotencyStore', { ttlMs: ttlMs ?? null }, { ttlMs: TTL });
  }

  /** `'run'` if the caller now owns the key, else why not, or the saved response. */
  begin(key: string, fingerprint: string, t: number): (typeof WORDS)[number] | Response {
    checkText('IdempotencyStore: fingerprint', fingerprint);
    const entry = this.live(key, t);
    if (!entry) {
      this.entries.set(key, { fingerprint, madeAt: t, state: 'running', response: undefined });
      return 'run';
    }
    if (entry.fingerprint !== fingerprint) return 'conflict';
    return entry.state === 'running' ? 'wait' : entry.response!;
  }

  /** Saves the response on a live record in progress, and otherwise does nothing. */
  finish(key: string, response: Response, t: number): void {
    if ((WORDS as readonly unknown[]).includes(response)) {
      throw new TypeError(
        `IdempotencyStore: the response ${show(response)} would read as an answer of begin(). Save other text, such as '200 ${String(response)}'.`,
      );
    }
    const entry = this.live(key, t);
    if (entry?.state !== 'running') return;
    entry.state = 'finished';
    entry.response = response;
  }

  /** Deletes a live record in progress, and otherwise does nothing. */
  release(key: string, t: number): void {
    const entry = this.live(key, t);
    if (entry?.state === 'running') entry.madeAt = -Infinity;
  }

  private live(key: string, t: number): Entry<Response> | undefined {
    checkText('IdempotencyStore: key', key);
    if (!Number.isFinite(t) || t < this.now) {
      throw new RangeError(
        `IdempotencyStore: t must be a number of milliseconds that never decreases, so at least ${this.now}, but is ${show(t)}.`,
      );
    }
    this.now = t;
    // Either condition comes so seldom that sweeps cost each call only a few steps.
    const hasDoubled = this.entries.size > 2 * this.sizeAfterSweep + MIN_SWEEP_SIZE;
    if (hasDoubled || t - this.sweptAt >= this.ttlMs) this.sweep();
    const entry = this.entries.get(key);
    return entry && !this.hasExpired(entry) ? entry : undefined;
  }

  private hasExpired({ madeAt }: Entry<Response>): boolean {
    return this.now - madeAt >= this.ttlMs;
  }

  private sweep(): void {
    for (const [key, entry] of this.entries) if (this.hasExpired(entry)) this.entries.delete(key);
    this.sweptAt = this.now;
    this.sizeAfterSweep = this.entries.size;
  }
}
