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

/** The module's side of an attempt. */
export interface AttemptState {
  retryAllowed: boolean;
  tx?: unknown;
  /** Made on first use: most work never reads the signal. */
  abort?: AbortController;
}

export class ActiveAttempt implements Attempt {
  readonly #id: string;
  readonly #state: AttemptState;

  constructor(
    readonly key: string,
    readonly recovering: boolean,
    id: string,
    state: AttemptState,
  ) {
    this.#id = id;
    this.#state = state;
  }

  get signal(): AbortSignal {
    return (this.#state.abort ??= new AbortController()).signal;
  }

  get tx(): unknown {
    if (this.#state.tx !== undefined) return this.#state.tx;
    throw new Error('attempt.tx needs the option `transaction: true` on this route or call.');
  }

  // Arrow functions, so that they survive destructuring.
  readonly allowRetry = (): void => {
    this.#state.retryAllowed = true;
  };

  readonly deriveKey = (label: string): string => deriveKey(this.#id, label);
}

/** For work that runs without a record. Its derived keys are random. */
export function unprotectedAttempt(): Attempt {
  const key = randomUUID();
  return new ActiveAttempt(key, false, key, { retryAllowed: false });
}
