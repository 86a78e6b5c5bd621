import { checkOptions, checkText, show, wholeNumber } from './option-checks.js';
import { RecordMap } from './record-map.js';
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
  private readonly entries = new RecordMap<Entry<Response>>();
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
    if (entry?.state === 'running') this.delete(entry);
  }

  private liveEntry(key: string, t: number): Entry<Response> | undefined {
    checkText('IdempotencyStore: key', key);
    if (!Number.isFinite(t) || t < this.now) {
      throw new RangeError(
        `IdempotencyStore: t must be a number of milliseconds that never decreases, so at least ${this.now}, but is ${show(t)}.`,
      );
    }
    this.now = t;
    while (this.oldest && t - this.oldest.madeAt >= this.ttlMs) this.delete(this.oldest);
    return this.entries.get(key);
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

  private delete({ key, older, newer }: Entry<Response>): void {
    this.entries.delete(key);
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
  }
}
