import { randomUUID } from 'node:crypto';
import { deriveKey } from './format/identity.js';
import type { Class } from './format/typed.js';
import type { StepFunction, StepOptions, StepWork } from './steps/step-options.js';

/** One run of the work for one key. */
export interface Attempt<Tx = unknown> {
  /** The idempotency key. Random if the request had none. */
  readonly key: string;
  /** True when an earlier attempt may already have had its effect: ask the provider first. */
  readonly recovering: boolean;
  /** The time since the first attempt claimed the key. */
  readonly ageMs: number;
  /** Aborted when the lease is lost, from which point somebody else may own the key. */
  readonly signal: AbortSignal;
  /** The open transaction. Reading it without `transaction: true` throws. */
  readonly tx: Tx;
  /** Says that nothing has happened, so that the key is freed if the work now fails. */
  readonly allowRetry: () => void;
  /** A UUID to hand to a provider as its idempotency key. Every attempt on a key derives the same. */
  readonly deriveKey: (label: string) => string;
  /** Runs one effect at most once and saves its result. Needs the option `steps: true`. */
  readonly step: StepFunction<Tx>;
  /** Leaves a value on the record, which an operator sees until it finishes. */
  readonly note: (value: unknown) => Promise<void>;
}

/** A call of a `@Resumable()` method. `args` are its arguments without the attempt. */
export interface MethodCall {
  readonly name: string;
  readonly args: unknown[];
  readonly attemptAt: number;
  /** The class to give the method's result back as. */
  readonly type: Class | undefined;
  /** Runs the method's own body. */
  readonly invoke: (args: unknown[]) => unknown;
  /** Calls the method as the background would, with another attempt among the arguments. */
  readonly repeat: (args: unknown[]) => unknown;
}

/** Where `@Resumable()` hands its call to the attempt. Shared by the ESM and CommonJS builds. */
export const CALL_METHOD = Symbol.for('nestjs-idempotency-keys: call a resumable method');

export interface AttemptSource extends Omit<Attempt, 'key' | 'step'> {
  step(name: string, work: StepWork, options?: StepOptions): Promise<unknown>;
  callMethod(call: MethodCall): Promise<unknown>;
}

export function withoutSteps(what: string): Promise<never> {
  return Promise.reject(
    new Error(`${what} needs the option \`steps: true\` on its route or call.`),
  );
}

/** Shows the work its attempt, and nothing else of the controller behind it. */
export class AttemptView implements Attempt {
  readonly #source: AttemptSource;

  constructor(
    readonly key: string,
    source: AttemptSource,
  ) {
    this.#source = source;
  }

  get recovering(): boolean {
    return this.#source.recovering;
  }

  get ageMs(): number {
    return this.#source.ageMs;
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

  // Made on use, so that a call without steps does not pay for them.
  get step(): StepFunction {
    return this.#source.step.bind(this.#source) as StepFunction;
  }

  get note(): Attempt['note'] {
    return this.#source.note.bind(this.#source);
  }

  [CALL_METHOD](call: MethodCall): Promise<unknown> {
    return this.#source.callMethod(call);
  }
}

/** For work that runs without a record. Its derived keys are random. */
export function unprotectedAttempt(): Attempt {
  const key = randomUUID();
  return new AttemptView(key, {
    recovering: false,
    ageMs: 0,
    signal: new AbortController().signal,
    tx: undefined,
    allowRetry: () => undefined,
    deriveKey: (label) => deriveKey(key, label),
    note: () => Promise.resolve(),
    step: () => withoutSteps('attempt.step()'),
    callMethod: () => withoutSteps('@Resumable()'),
  });
}
