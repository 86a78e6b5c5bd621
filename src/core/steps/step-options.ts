import type { Remedy } from '../format/entry.js';
import type { StoredForm } from '../format/stored-form.js';
import { A_CLASS, type Class, type Typed } from '../format/typed.js';
import { A_FUNCTION, checkOptions, oneOf, show, TRANSACTION } from '../option-checks.js';
import { wholeNumber, type OptionChecks } from '../option-checks.js';
import type { Policy } from '../policy.js';

/** What a step's work is given. */
export interface StepContext<Tx = unknown> {
  /** A UUID to hand to a provider as its idempotency key: `attempt.deriveKey(name)`. */
  readonly key: string;
  /** Aborted when the lease is lost. */
  readonly signal: AbortSignal;
  /** The step's own transaction. Reading it without `transaction: true` throws. */
  readonly tx: Tx;
  /** Says that nothing has happened, so that the step may run again if it now throws. */
  readonly allowRetry: () => void;
}

/** What a lookup gives for a step whose work gives `T`. */
type Found<T> = ([T] extends [void] ? unknown : T | StoredForm<T>) | null | undefined;
type Eventually<T> = T | PromiseLike<T> | { forEach(next: (last: T) => void): PromiseLike<void> };

export interface StepOptions<Result = unknown> {
  /** Commits the step's writes and its result together, so that it is never in doubt. */
  transaction?: Policy['transaction'] | undefined;
  /** Whether a step in doubt stops the call, runs again or is passed over. Default: `'refuse'`. */
  onUnknown?: 'refuse' | 'rerun' | 'skip' | undefined;
  /** For how long after its first start `'rerun'` holds, since providers forget keys. Default: 23 hours. */
  rerunForMs?: number | undefined;
  /** Asks the provider for the result of a step in doubt. Gives `undefined` or `null` if it has none. */
  lookup?: ((step: Pick<StepContext, 'key' | 'signal'>) => Eventually<Found<Result>>) | undefined;
  /** The class to give the result back as, or each member of an array. Default: plain data. */
  type?: Class | undefined;
}

/** What a promise or an Observable ends with. */
export type Settled<T> =
  Awaited<T> extends { subscribe: unknown; forEach(next: (last: infer Last) => void): unknown }
    ? Last
    : Awaited<T>;

type NeverSkipped = { onUnknown?: 'refuse' | 'rerun' | undefined };

export interface StepFunction<Tx = unknown> {
  <T, Instance extends object>(
    name: string,
    work: (step: StepContext<Tx>) => T,
    options: StepOptions<NoInfer<Settled<T>>> & { type: Class<Instance> } & NeverSkipped,
  ): Promise<Typed<Settled<T>, Instance>>;
  <T, Instance extends object>(
    name: string,
    work: (step: StepContext<Tx>) => T,
    options: StepOptions<NoInfer<Settled<T>>> & { type: Class<Instance> },
  ): Promise<Typed<Settled<T>, Instance> | undefined>;
  <T>(
    name: string,
    work: (step: StepContext<Tx>) => T,
    options?: StepOptions<NoInfer<Settled<T>>> & NeverSkipped,
  ): Promise<StoredForm<Settled<T>>>;
  <T>(
    name: string,
    work: (step: StepContext<Tx>) => T,
    options: StepOptions<NoInfer<Settled<T>>>,
  ): Promise<StoredForm<Settled<T>> | undefined>;
}

export type StepWork = (step: StepContext) => unknown;

/** Stripe and many others keep a key for 24 hours. */
export const DEFAULT_RERUN_FOR_MS = 23 * 3_600_000;
const MAX_NAME_LENGTH = 255;

const CHECKS: OptionChecks = {
  transaction: TRANSACTION,
  onUnknown: oneOf('refuse', 'rerun', 'skip'),
  rerunForMs: wholeNumber('milliseconds', 1),
  lookup: A_FUNCTION,
  type: A_CLASS,
};

export function checkName(where: string, name: unknown): void {
  if (typeof name === 'string' && name.trim() !== '' && name.length <= MAX_NAME_LENGTH) return;
  throw new TypeError(
    `${where} needs a name of 1 to ${MAX_NAME_LENGTH} characters, such as 'charge', but got ${show(name)}.`,
  );
}

/**
 * Checks the arguments of `attempt.step()`, and adds the name to those that the run has `used`.
 * Gives the words with which an error about this step begins.
 */
export function checkStep(used: Set<string>, ...[name, work, options]: unknown[]): string {
  checkName('attempt.step()', name);
  const where = `The step ${show(name)}`;
  if (typeof work !== 'function') {
    throw new TypeError(`${where} takes its work as a function: () => doIt().`);
  }
  checkOptions(where, options, CHECKS);
  if (used.has(name as string)) {
    throw new Error(`${where} is used twice. In a loop, put the item's id into the name.`);
  }
  used.add(name as string);
  return where;
}

export function remedyOf({ transaction, lookup, onUnknown }: StepOptions): Remedy | undefined {
  if (transaction) return 'transaction';
  if (onUnknown === 'skip' || onUnknown === 'rerun') return onUnknown;
  return lookup && 'lookup';
}

export function stepContext(given: Omit<StepContext, 'tx'>, tx: unknown): StepContext {
  // Not enumerable, so that spreading or logging the context does not throw.
  return Object.defineProperty(given as StepContext, 'tx', {
    get(): unknown {
      if (tx !== undefined) return tx;
      throw new Error("A step's tx needs the option `transaction: true` on that step.");
    },
  });
}
