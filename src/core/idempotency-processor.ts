import { UnsupportedData } from './format/data-kind.js';
import { fingerprint } from './format/fingerprint.js';
import { checkText } from './option-checks.js';

function fingerprintOf(payload: unknown): string {
  try {
    return fingerprint(payload);
  } catch (cause) {
    if (!(cause instanceof UnsupportedData)) throw cause;
    throw new TypeError(`IdempotencyProcessor: the payload ${cause.message}.`, { cause });
  }
}

/** The rules of a record without expiry. Each call answers with one status line. */
export class IdempotencyProcessor {
  private readonly entries = new Map<string, { fingerprint: string; response?: string }>();

  begin(key: string, payload: unknown): string {
    checkText('IdempotencyProcessor: key', key);
    const offered = fingerprintOf(payload);
    const entry = this.entries.get(key);
    if (!entry) {
      this.entries.set(key, { fingerprint: offered });
      return `${key}: START`;
    }
    if (entry.fingerprint !== offered) return `${key}: 422 PAYLOAD_MISMATCH`;
    if (entry.response === undefined) return `${key}: 409 IN_PROGRESS`;
    return `${key}: 200 CACHED ${entry.response}`;
  }

  /** Stores the response, in place of any earlier one. */
  complete(key: string, response: string): string {
    checkText('IdempotencyProcessor: key', key);
    checkText('IdempotencyProcessor: response', response);
    const entry = this.entries.get(key);
    if (!entry) return `${key}: 500 NO_RECORD`;
    entry.response = response;
    return `${key}: 201 DONE ${response}`;
  }
}
