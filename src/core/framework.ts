import type { Hides } from './format/stored-form.js';
import type { Refusal } from './way-in.js';

/** What the core needs to know of Nest's errors and values, for every way in. */
export interface Framework {
  /** Tells which fields of a class must reach no client. */
  readonly hides: Hides | undefined;
  /** The status and the stored form of an error that is a 4xx, unless it is a refusal of ours. */
  readonly declineOf: (error: unknown) => { status: number; text: string } | undefined;
  /** The reverse of `declineOf`. */
  readonly errorFrom: (text: string) => unknown;
  readonly exceptionFor: (refusal: Refusal) => unknown;
  /** Waits for a promise, and runs an Observable to its last value. */
  readonly lastOf: (returned: unknown) => Promise<unknown>;
}

/** A 4xx that says "not now". It is never the end of work in steps. */
export function isPassing(status: number | undefined): boolean {
  return status === 408 || status === 425 || status === 429;
}
