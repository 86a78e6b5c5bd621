import { STATUS_CODES } from 'node:http';
import { HttpException } from '@nestjs/common';
import type { AttemptController } from '../core/attempt-controller.js';
import { UnsupportedData } from '../core/format/data-kind.js';
import type { ErrorKind, Refusal } from '../core/way-in.js';

export type IdempotencyErrorCode = `IDEMPOTENCY_${
  | 'KEY_MISSING'
  | 'KEY_INVALID'
  | 'PAYLOAD_UNSUPPORTED'
  | 'PAYLOAD_MISMATCH'
  | 'CALLER_MISMATCH'
  | 'IN_PROGRESS'
  | 'OUTCOME_UNKNOWN'
  | 'RESPONSE_NOT_KEPT'
  | 'STORE_UNAVAILABLE'
  | 'RECORD_UNREADABLE'
  | 'RECORD_CHANGED'}`;

/** The base of every refusal. Its body is `{ statusCode, error, message, code }`. */
export abstract class IdempotencyException extends HttpException {
  /** Set when the same call may get another answer later. */
  readonly retryAfterSeconds: number | undefined;

  protected constructor(
    statusCode: number,
    readonly code: IdempotencyErrorCode,
    message: string,
    { retryAfterSeconds, cause }: { retryAfterSeconds?: number; cause?: unknown } = {},
  ) {
    super({ statusCode, error: STATUS_CODES[statusCode], message, code }, statusCode, { cause });
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

export class IdempotencyKeyMissingException extends IdempotencyException {
  constructor(message: string) {
    super(400, 'IDEMPOTENCY_KEY_MISSING', message);
  }
}

export class IdempotencyKeyInvalidException extends IdempotencyException {
  constructor(message: string) {
    super(400, 'IDEMPOTENCY_KEY_INVALID', message);
  }
}

export class IdempotencyPayloadUnsupportedException extends IdempotencyException {
  constructor(statusCode: 400 | 415, message: string) {
    super(statusCode, 'IDEMPOTENCY_PAYLOAD_UNSUPPORTED', message);
  }
}

export class IdempotencyPayloadMismatchException extends IdempotencyException {
  constructor() {
    super(
      422,
      'IDEMPOTENCY_PAYLOAD_MISMATCH',
      'This idempotency key was used for a different request. Repeat that request exactly, or use a new key.',
    );
  }
}

export class IdempotencyCallerMismatchException extends IdempotencyException {
  constructor() {
    super(
      422,
      'IDEMPOTENCY_CALLER_MISMATCH',
      'This idempotency key was used by another caller, or with other credentials or cookies. The first request may have taken effect: repeat it as it was sent. If both callers are the same, the server needs a scope option.',
    );
  }
}

export class IdempotencyInProgressException extends IdempotencyException {
  constructor() {
    super(
      409,
      'IDEMPOTENCY_IN_PROGRESS',
      'The first request with this idempotency key is still running. Retry with the same key.',
      { retryAfterSeconds: 1 },
    );
  }
}

export class IdempotencyOutcomeUnknownException extends IdempotencyException {
  constructor(cause?: unknown) {
    super(
      409,
      'IDEMPOTENCY_OUTCOME_UNKNOWN',
      'The first request with this idempotency key may or may not have taken effect. Retry later with the same key; a new key could repeat the effect.',
      { retryAfterSeconds: 10, cause },
    );
  }
}

export class IdempotencyResponseNotKeptException extends IdempotencyException {
  constructor() {
    super(
      410,
      'IDEMPOTENCY_RESPONSE_NOT_KEPT',
      'The first request with this idempotency key did run, but its response was not kept. Look its result up; a new key would repeat the effect.',
    );
  }
}

export class IdempotencyStoreUnavailableException extends IdempotencyException {
  constructor(
    cause?: unknown,
    message = 'The idempotency store is unavailable, so this request was not started. Retry with the same key.',
  ) {
    super(503, 'IDEMPOTENCY_STORE_UNAVAILABLE', message, { retryAfterSeconds: 1, cause });
  }
}

export class IdempotencyRecordUnreadableException extends IdempotencyException {
  constructor(cause: unknown) {
    super(
      503,
      'IDEMPOTENCY_RECORD_UNREADABLE',
      'This server cannot read the record of this idempotency key, and has logged why. Retry later with the same key.',
      { retryAfterSeconds: 10, cause },
    );
  }
}

/** Thrown by `IdempotencyService.resolve()` only. */
export class IdempotencyRecordChangedException extends IdempotencyException {
  constructor(message: string) {
    super(409, 'IDEMPOTENCY_RECORD_CHANGED', message);
  }
}

export function exceptionFor(refusal: Refusal): IdempotencyException {
  switch (refusal.kind) {
    case 'conflict':
      return new IdempotencyPayloadMismatchException();
    case 'other-caller':
      return new IdempotencyCallerMismatchException();
    case 'wait':
      return new IdempotencyInProgressException();
    case 'unknown':
      return new IdempotencyOutcomeUnknownException(refusal.cause);
    case 'not-kept':
      return new IdempotencyResponseNotKeptException();
    case 'unavailable':
      return new IdempotencyStoreUnavailableException(refusal.cause);
    case 'unreadable':
      return new IdempotencyRecordUnreadableException(refusal.cause);
    case 'not-committed':
      return new IdempotencyStoreUnavailableException(
        refusal.cause,
        'The transaction failed or its commit was not confirmed. Retry with the same key.',
      );
  }
}

/** While an effect is in doubt, the caller must hear nothing but "retry with the same key". */
export function errorForCaller({ state }: AttemptController, error: unknown): unknown {
  const asksForRetry = error instanceof IdempotencyException && error.retryAfterSeconds;
  return state.doubt && !asksForRetry ? new IdempotencyOutcomeUnknownException(error) : error;
}

/** Turns a payload that cannot be fingerprinted into a 400, and lets other errors pass. */
export function payloadError(error: unknown): unknown {
  return error instanceof UnsupportedData
    ? new IdempotencyPayloadUnsupportedException(400, `The payload ${error.message}.`)
    : error;
}

/**
 * Whether the error is the work's answer, as a declined card is, and not a failure to give one. The
 * refusal of a nested call says nothing of the outer call's effect.
 */
export function isDefiniteError(error: unknown): error is HttpException {
  if (!(error instanceof HttpException) || error instanceof IdempotencyException) return false;
  return error.getStatus() >= 400 && error.getStatus() < 500;
}

export function kindOfError(error: unknown): ErrorKind {
  if (error instanceof IdempotencyException) return 'refusal';
  return isDefiniteError(error) ? 'decline' : 'failure';
}
