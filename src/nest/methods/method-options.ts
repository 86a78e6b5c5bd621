import type { Class } from '../../core/format/typed.js';
import { A_FUNCTION, checkOptions, oneOf, wholeNumber } from '../../core/option-checks.js';
import { checkScope, RUN_CHECKS, type IdempotentCall, type Name } from '../options.js';

/** Gets the method's arguments, and its instance as `this`. Both are the app's to annotate. */
// oxlint-disable-next-line typescript/no-explicit-any
type FromArguments<Value> = (this: any, ...args: any[]) => Value;

export interface IdempotentMethodOptions extends Omit<IdempotentCall, 'key' | 'payload'> {
  key: FromArguments<Name>;
  /** What must be equal in a retry. Default: the arguments, but for what differs with each delivery. */
  payload?: FromArguments<unknown> | undefined;
  /** Whose key it is, where clients choose the keys. Returning nothing is an error. */
  caller?: FromArguments<Name> | undefined;
  /** With `'skip'`, a duplicate that has no result to get resolves to `undefined`. Default: `'refuse'`. */
  onDuplicate?: 'refuse' | 'skip' | undefined;
  /** How long a call is tried again while it is in progress or the store is away. Default: 0, but for listeners. */
  holdMs?: number | undefined;
  /** The class to give the result back as, or each member of an array. Default: plain data. */
  type?: Class | undefined;
}

const CHECKS = {
  ...RUN_CHECKS,
  key: { ...A_FUNCTION, expected: "a function of the method's arguments: (order) => order.id" },
  payload: A_FUNCTION,
  caller: A_FUNCTION,
  onDuplicate: oneOf('refuse', 'skip'),
  holdMs: wholeNumber('milliseconds', 0),
};

export function checkMethodOptions(options: IdempotentMethodOptions): void {
  const where = '@IdempotentMethod()';
  checkOptions(where, options, CHECKS);
  checkOptions(where, { key: options.key ?? null }, CHECKS);
  checkScope(where, options.scope);
}
