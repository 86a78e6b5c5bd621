import { Chain, type Link } from './chain.js';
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
}

/** The rules of a record in one synchronous object. The caller passes the time `t`, in milliseconds. */
export class IdempotencyStore<Response = string> {
  private readonly entries = new RecordMap<Link<Entry<Response>>>();
  /** With one TTL, records expire in the order they came. */
  private readonly byAge = new Chain<Entry<Response>>();
  private now = 0;

  constructor(private readonly ttlMs: number) {
    checkOptions('IdempotencyStore', { ttlMs: ttlMs ?? null }, { ttlMs: TTL });
  }

  /** `'run'` if the caller now owns the key, else why not, or the saved response. */
  begin(key: string, fingerprint: string, t: number): (typeof WORDS)[number] | Response {
    checkText('IdempotencyStore: fingerprint', fingerprint);
    const entry = this.live(key, t)?.item;
    if (!entry) {
      const made = { key, fingerprint, madeAt: t, state: 'running', response: undefined } as const;
      this.entries.set(key, this.byAge.append(made));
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
    const entry = this.live(key, t)?.item;
    if (entry?.state !== 'running') return;
    entry.state = 'finished';
    entry.response = response;
  }

  /** Deletes a live record in progress, and otherwise does nothing. */
  release(key: string, t: number): void {
    const link = this.live(key, t);
    if (link?.item.state === 'running') this.delete(link);
  }

  private live(key: string, t: number): Link<Entry<Response>> | undefined {
    checkText('IdempotencyStore: key', key);
    if (!Number.isFinite(t) || t < this.now) {
      throw new RangeError(
        `IdempotencyStore: t must be a number of milliseconds that never decreases, so at least ${this.now}, but is ${show(t)}.`,
      );
    }
    this.now = t;
    let oldest: Link<Entry<Response>> | undefined;
    while ((oldest = this.byAge.first) && t - oldest.item.madeAt >= this.ttlMs) this.delete(oldest);
    return this.entries.get(key);
  }

  private delete(link: Link<Entry<Response>>): void {
    this.entries.delete(link.item.key);
    link.unlink();
  }
}
