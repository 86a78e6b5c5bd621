import { inspect } from 'node:util';
import { MAX_TIMER_MS } from './clock.js';

export interface OptionCheck {
  /** Continues "must be …". */
  readonly expected: string;
  readonly accepts: (value: unknown) => boolean;
  /** Keeps a rejected value out of the error message. */
  readonly secret?: boolean;
}

export type OptionChecks = Readonly<Record<string, OptionCheck>>;

export const A_FUNCTION: OptionCheck = {
  expected: 'a function',
  accepts: (value) => typeof value === 'function',
};

export const A_BOOLEAN: OptionCheck = {
  expected: 'true or false',
  accepts: (value) => typeof value === 'boolean',
};

export const ANYTHING: OptionCheck = { expected: 'anything', accepts: () => true };

export function wholeNumber(unit: string, min: number, max = Number.MAX_SAFE_INTEGER): OptionCheck {
  const range = max === Number.MAX_SAFE_INTEGER ? `at least ${min}` : `from ${min} to ${max}`;
  return {
    expected: `a whole number of ${unit}, ${range}`,
    accepts: (value) => Number.isInteger(value) && Number(value) >= min && Number(value) <= max,
  };
}

/** About 300 years. Added to any clock it stays an exact number and a valid timestamp. */
export const LIFETIME_MS = wholeNumber('milliseconds', 1, 10 ** 13);

/** For a time that a timer waits. */
export function timerMs(min: 0 | 1): OptionCheck {
  return wholeNumber('milliseconds', min, MAX_TIMER_MS);
}

export function oneOf(...choices: readonly string[]): OptionCheck {
  return {
    expected: `one of ${choices.map((choice) => `'${choice}'`).join(', ')}`,
    accepts: (value) => choices.includes(value as string),
  };
}

/** Which levels exist is for the backend to say. */
export const TRANSACTION: OptionCheck = {
  expected: "true, false or { isolation }, where isolation names a level, such as 'serializable'",
  accepts(value) {
    if (typeof value !== 'object' || value === null) return typeof value === 'boolean';
    const { isolation = '', ...others } = value as { isolation?: unknown };
    return typeof isolation === 'string' && Object.keys(others).length === 0;
  },
};

export function hasMethods(value: unknown, ...names: string[]): boolean {
  return names.every((name) => typeof Reflect.get(Object(value), name) === 'function');
}

export function show(value: unknown): string {
  return inspect(value, { depth: 0, maxStringLength: 80, breakLength: Infinity });
}

/** Throws an error that names the first wrong or unknown option. `undefined` counts as left out. */
export function checkOptions(where: string, options: unknown, checks: OptionChecks): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new TypeError(`${where} takes an object of options, but got ${show(options)}.`);
  }
  for (const name of Object.keys(options)) {
    if (!Object.hasOwn(checks, name)) {
      throw new TypeError(
        `${where} has no option ${show(name)}. Its options are ${Object.keys(checks).join(', ')}.`,
      );
    }
    const check = checks[name]!;
    const value = (options as Record<string, unknown>)[name];
    if (value === undefined || check.accepts(value)) continue;
    const got = check.secret ? '' : `, but is ${show(value)}`;
    throw new TypeError(`${where}: ${name} must be ${check.expected}${got}.`);
  }
}

export function checkText(what: string, value: unknown): void {
  if (typeof value !== 'string') {
    throw new TypeError(`${what} must be text, but is ${show(value)}.`);
  }
}
