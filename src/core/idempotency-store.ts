import { checkOptions, checkText, show, wholeNumber } from './option-checks.js';
import { verdictOn } from './rules.js';

const WORDS = ['run', 'wait', 'conflict'] as const;

const TTL = wholeNumber('milliseconds', 1);

interface Entry<Response> {
  readonly key: string;
  readonly fingerprint: string;
  readonly madeAt: number;
  state: 'running' | 'finished';
  response: Response | undefined;
  older: Entry<Response> | undefined;
  newer: Entry<Response> | undefined;
}

/** The rules of a record in one synchronous object. The caller passes the time `t`, in milliseconds. */
export class IdempotencyStore<Response = string> {
  private readonly entries = new Map<string, Entry<Response> | undefined>();
  /**
   * Released keys stay in `entries`, empty, and are deleted in batches: in a large Map, deleting and
   * adding one key over and over makes each lookup of it slower than the last.
   */
  private released: string[] = [];
  /** The ends of a list of the live records. With one TTL, they expire in the order they came. */
  private oldest: Entry<Response> | undefined;
  private newest: Entry<Response> | undefined;
  private now = 0;

  constructor(private readonly ttlMs: number) {
    checkOptions('IdempotencyStore', { ttlMs: ttlMs ?? null }, { ttlMs: TTL });
  }

  /** `'run'` if the caller now owns the key, else why not, or the saved response. */
  begin(key: string, fingerprint: string, t: number): (typeof WORDS)[number] | Response {
    checkText('IdempotencyStore: fingerprint', fingerprint);
    const entry = this.liveEntry(key, t);
    if (!entry) {
      this.add(key, fingerprint, t);
      return 'run';
    }
    const verdict = verdictOn(entry.state, entry.fingerprint, fingerprint);
    return verdict === 'replay' ? entry.response! : (verdict as 'wait' | 'conflict');
  }

  /** Saves the response on a live record in progress, and otherwise does nothing. */
  finish(key: string, response: Response, t: number): void {
    if ((WORDS as readonly unknown[]).includes(response)) {
      throw new TypeError(
        `IdempotencyStore: the response ${show(response)} would read as an answer of begin(). Save other text, such as '200 ${String(response)}'.`,
      );
    }
    const entry = this.liveEntry(key, t);
    if (entry?.state !== 'running') return;
    entry.state = 'finished';
    entry.response = response;
  }

  /** Deletes a live record in progress, and otherwise does nothing. */
  release(key: string, t: number): void {
    const entry = this.liveEntry(key, t);
    if (entry?.state !== 'running') return;
    this.unlink(entry);
    this.entries.set(key, undefined);
    this.released.push(key);
  }

  private liveEntry(key: string, t: number): Entry<Response> | undefined {
    checkText('IdempotencyStore: key', key);
    if (!Number.isFinite(t) || t < this.now) {
      throw new RangeError(
        `IdempotencyStore: t must be a number of milliseconds that never decreases, so at least ${this.now}, but is ${show(t)}.`,
      );
    }
    this.now = t;
    this.sweep();
    return this.entries.get(key);
  }

  private sweep(): void {
    while (this.oldest && this.now - this.oldest.madeAt >= this.ttlMs) {
      this.entries.delete(this.oldest.key);
      this.unlink(this.oldest);
    }
    if (this.released.length * 2 <= this.entries.size) return;
    for (const key of this.released) if (!this.entries.get(key)) this.entries.delete(key);
    this.released = [];
  }

  private add(key: string, fingerprint: string, madeAt: number): void {
    const entry: Entry<Response> = {
      key,
      fingerprint,
      madeAt,
      state: 'running',
      response: undefined,
      older: this.newest,
      newer: undefined,
    };
    this.entries.set(key, entry);
    if (this.newest) this.newest.newer = entry;
    else this.oldest = entry;
    this.newest = entry;
  }

  private unlink({ older, newer }: Entry<Response>): void {
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
  }
}
