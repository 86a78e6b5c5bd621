import { STATUS_CODES } from 'node:http';
import { HttpException } from '@nestjs/common';

const STATUSES = {
  KEY_MISSING: 400,
  KEY_INVALID: 400,
  PAYLOAD_UNSUPPORTED: 400,
  PAYLOAD_MISMATCH: 422,
  CALLER_MISMATCH: 422,
  IN_PROGRESS: 409,
  OUTCOME_UNKNOWN: 409,
  RESPONSE_NOT_KEPT: 410,
  STORE_UNAVAILABLE: 503,
  RECORD_UNREADABLE: 503,
  RECORD_CHANGED: 409,
};

type Reason = keyof typeof STATUSES;
type Details = { readonly cause?: unknown; readonly statusCode?: number };
type RefusalClass = new (message?: string, details?: Details) => IdempotencyException;

export type IdempotencyErrorCode = `IDEMPOTENCY_${Reason}`;

/** The base of every refusal. Its body is `{ statusCode, error, message, code }`. */
export abstract class IdempotencyException extends HttpException {
  declare readonly code: IdempotencyErrorCode;
  /** Set when the same call may get another answer later. */
  declare readonly retryAfterSeconds: number | undefined;
}

function refusal(reason: Reason, retryAfterSeconds?: number): RefusalClass {
  const code = `IDEMPOTENCY_${reason}` as const;
  return class extends IdempotencyException {
    override readonly code = code;
    override readonly retryAfterSeconds = retryAfterSeconds;

    constructor(message: string = code, { cause, statusCode = STATUSES[reason] }: Details = {}) {
      super({ statusCode, error: STATUS_CODES[statusCode], message, code }, statusCode, { cause });
    }
  };
}

export class IdempotencyKeyMissingException extends refusal('KEY_MISSING') {}
export class IdempotencyKeyInvalidException extends refusal('KEY_INVALID') {}
export class IdempotencyPayloadUnsupportedException extends refusal('PAYLOAD_UNSUPPORTED') {}
export class IdempotencyPayloadMismatchException extends refusal('PAYLOAD_MISMATCH') {}
export class IdempotencyCallerMismatchException extends refusal('CALLER_MISMATCH') {}
export class IdempotencyInProgressException extends refusal('IN_PROGRESS', 1) {}
export class IdempotencyOutcomeUnknownException extends refusal('OUTCOME_UNKNOWN', 10) {}
export class IdempotencyResponseNotKeptException extends refusal('RESPONSE_NOT_KEPT') {}
export class IdempotencyStoreUnavailableException extends refusal('STORE_UNAVAILABLE', 1) {}
export class IdempotencyRecordUnreadableException extends refusal('RECORD_UNREADABLE', 10) {}
/** Thrown by `IdempotencyService.resolve()` only. */
export class IdempotencyRecordChangedException extends refusal('RECORD_CHANGED') {}
