import type { AttemptController } from './attempt-controller.js';
import type { Call } from './call.js';
import type { KeptResult } from './format/result.js';

/** The reasons for which a call gets neither a run nor a result, and the event of each. */
export const REFUSAL_EVENTS = {
  conflict: 'mismatch',
  'other-caller': 'mismatch',
  wait: 'inProgress',
  unknown: 'unknown',
  'not-kept': 'notKept',
  unavailable: 'storeUnavailable',
  unreadable: 'recordUnreadable',
  'not-committed': 'saveFailed',
  interrupted: 'storeUnavailable',
} as const;

export interface Refusal {
  readonly kind: keyof typeof REFUSAL_EVENTS;
  /** An error of this call. */
  readonly cause?: unknown;
  /** The error of an earlier attempt, which only the event tells. */
  readonly reason?: string | undefined;
}

/**
 * A `decline` is the work's way to say no, as for a card without funds. A `refusal` comes from a
 * guarded call inside the work, and says nothing of the work's own effect.
 */
export type ErrorKind = 'decline' | 'refusal' | 'failure';

export class TooLate extends Error {
  override message = 'The caller was answered before the handler could start.';
}

/** What the core needs from the service or a route, for one call. */
export interface WayIn<T = unknown> {
  run(controller: AttemptController): T | Promise<T>;
  replay(result: KeptResult): T | Promise<T>;
  /** Throws the error that the caller is to get, unless it has a value for this refusal. */
  refuse(refusal: Refusal): T | Promise<T>;
  kindOf(error: unknown): ErrorKind;
  /** Nobody waits for the work after a timeout. An interceptor may answer and yet go on waiting. */
  whoWaits?(): 'caller' | 'background' | 'nobody';
  /** Calls `listener` once the caller has hung up or has got its answer, which may be at once. */
  onCallerGone?(listener: () => void): void;
  /** The call as its retry will arrive, if the work has signed the caller in or out. */
  retryOf?(): Call | undefined;
}
