import { randomUUID } from 'node:crypto';
import { deriveKey } from './format/identity.js';

/** One run of the work for one key. */
export interface Attempt<Tx = unknown> {
  /** The idempotency key. Random if the request had none. */
  readonly key: string;
  /** True when an earlier attempt may already have had its effect: ask the provider first. */
  readonly recovering: boolean;
  /** Aborted when the lease is lost, from which point somebody else may own the key. */
  readonly signal: AbortSignal;
  /** The open transaction. Reading it without `transaction: true` throws. */
  readonly tx: Tx;
  /** Says that nothing has happened, so that the key is freed if the work now fails. */
  readonly allowRetry: () => void;
  /** A UUID to hand to a provider as its idempotency key. Every attempt on a key derives the same. */
  readonly deriveKey: (label: string) => string;
}

/** Shows the work its attempt, and nothing else of the controller behind it. */
export class AttemptView implements Attempt {
  readonly #source: Omit<Attempt, 'key'>;

  constructor(
    readonly key: string,
    source: Omit<Attempt, 'key'>,
  ) {
    this.#source = source;
  }

  get recovering(): boolean {
    return this.#source.recovering;
  }

  get signal(): AbortSignal {
    return this.#source.signal;
  }

  get tx(): unknown {
    if (this.#source.tx !== undefined) return this.#source.tx;
    throw new Error('attempt.tx needs the option `transaction: true` on this route or call.');
  }

  // Arrow functions, so that they survive destructuring.
  readonly allowRetry = (): void => this.#source.allowRetry();
  readonly deriveKey = (label: string): string => this.#source.deriveKey(label);
}

/** For work that runs without a record. Its derived keys are random. */
export function unprotectedAttempt(): Attempt {
  const key = randomUUID();
  return new AttemptView(key, {
    recovering: false,
    signal: new AbortController().signal,
    tx: undefined,
    allowRetry: () => undefined,
    deriveKey: (label) => deriveKey(key, label),
  });
}
