import type { ExecutionContext } from '@nestjs/common';
import type { CallerKind } from '../../../core/format/identity.js';
import type { IdempotencyException } from '../../exceptions.js';
import type { Arrival } from '../admission.js';

/** What leaves Nest for one call, after every interceptor and exception filter. */
export type Answer = { readonly values: readonly unknown[] } | { readonly error: unknown };

export interface Incoming extends Pick<Arrival, 'operation' | 'route' | 'caller'> {
  /** The arguments or the message, where a field may hold the key. */
  readonly payload: unknown;
  /** The one field of the arrival's address. */
  readonly address: unknown;
}

/** For a broker that waits to hear what became of a message. */
export interface Acknowledger {
  /** The app has told the broker that the message is not done. */
  readonly isGivenBack: boolean;
  /** The handler is about to run in a transaction. */
  awaitCommit(): void;
  /** The call owned its key, so the app settles the message. */
  ran(failed: boolean): void;
  /** No handler will settle the message. Without a refusal, the call was replayed. */
  answered(refusal?: IdempotencyException): void;
}

/** What differs between the transports that keep a value. */
export interface Dialect {
  readonly kind: CallerKind;
  /** Tells a caller without a key which field takes it, such as "an idempotencyKey argument". */
  readonly keyField: string;
  /** Set when nobody reads the result, so that a call that is known to have run is simply done. */
  readonly oneWay?: boolean;
  /** What Nest passes to a handler that has no parameter decorators. */
  readonly defaultParameters: Record<string, object>;
  /** Makes the last of Nest's arguments an object that belongs to this call alone. */
  markCall?(args: unknown[]): void;
  read(context: ExecutionContext): Incoming;
  acknowledger?(context: ExecutionContext): Acknowledger | undefined;
  refuse(refusal: IdempotencyException): unknown;
  /** Whether the error is of the type with which this transport's handlers say no. */
  isDeliberate(error: unknown): boolean;
  /** What Nest answers to an error that no filter took. */
  unfiltered(error: unknown, context: ExecutionContext): Answer | Promise<Answer>;
  /** What an exception filter does to fail the call with this error. */
  fail(error: unknown): unknown;
  /** Gives the data to store and what the first caller gets. Throws if a replay would differ. */
  keep(answer: Answer, context: ExecutionContext): Promise<Kept>;
  restore(kind: Kept['kind'], data: unknown, context: ExecutionContext): Answer;
}

export interface Kept {
  readonly kind: 'value' | 'error';
  /** As `encodeValue` writes it. */
  readonly text: string;
  readonly answer: Answer;
}

/** Whether an error's fields say that it is a failure or a nested refusal, and so no answer. */
export function reportsFailure(fields: unknown): boolean {
  const { status, statusCode, retryAfterSeconds } = Object(fields) as Record<string, unknown>;
  return Number(status) >= 500 || Number(statusCode) >= 500 || Boolean(retryAfterSeconds);
}
