import { HttpException } from '@nestjs/common';
import type { Facts } from '../core/ending.js';
import { UnsupportedData } from '../core/format/data-kind.js';
import type { ErrorKind, Refusal } from '../core/way-in.js';
import * as exceptions from './exceptions.js';
import { IdempotencyException } from './exceptions.js';

const CLASSES = {
  conflict: exceptions.IdempotencyPayloadMismatchException,
  'other-caller': exceptions.IdempotencyCallerMismatchException,
  wait: exceptions.IdempotencyInProgressException,
  unknown: exceptions.IdempotencyOutcomeUnknownException,
  'not-kept': exceptions.IdempotencyResponseNotKeptException,
  unavailable: exceptions.IdempotencyStoreUnavailableException,
  'not-committed': exceptions.IdempotencyStoreUnavailableException,
  interrupted: exceptions.IdempotencyStoreUnavailableException,
  unreadable: exceptions.IdempotencyRecordUnreadableException,
};

const MESSAGES: Record<Refusal['kind'], string> = {
  conflict:
    'This idempotency key was used for a different request. Repeat that request exactly, or use a new key.',
  'other-caller':
    'This idempotency key was used by another caller, or with other credentials or cookies. The first request may have taken effect: repeat it as it was sent. If both callers are the same, the server needs a scope option.',
  wait: 'The first request with this idempotency key is still running. Retry with the same key.',
  unknown:
    'The first request with this idempotency key may or may not have taken effect. Retry later with the same key; a new key could repeat the effect.',
  'not-kept':
    'The first request with this idempotency key did run, but its response was not kept. Look its result up; a new key would repeat the effect.',
  unavailable:
    'The idempotency store is unavailable, so this request was not started. Retry with the same key.',
  'not-committed':
    'The transaction failed or its commit was not confirmed. Retry with the same key.',
  interrupted:
    'The idempotency store is unavailable, so this request was not finished. Retry with the same key.',
  unreadable:
    'This server cannot read the record of this idempotency key, and has logged why. Retry later with the same key.',
};

export function exceptionFor({ kind, cause }: Refusal): IdempotencyException {
  return new CLASSES[kind](MESSAGES[kind], { cause });
}

/** While an effect is in doubt, the caller must hear nothing but "retry with the same key". */
export function errorForCaller({ doubt }: Readonly<Facts>, error: unknown): unknown {
  const asksForRetry = error instanceof IdempotencyException && error.retryAfterSeconds;
  return doubt && !asksForRetry ? exceptionFor({ kind: 'unknown', cause: error }) : error;
}

/** Turns a payload that cannot be fingerprinted into a 400, and lets other errors pass. */
export function payloadError(error: unknown): unknown {
  if (!(error instanceof UnsupportedData)) return error;
  return new exceptions.IdempotencyPayloadUnsupportedException(`The payload ${error.message}.`);
}

/** On every transport, a 4xx `HttpException` is a way for the work to say no. */
export function kindOfError(error: unknown): ErrorKind {
  if (error instanceof IdempotencyException) return 'refusal';
  const status = error instanceof HttpException ? error.getStatus() : 0;
  return status >= 400 && status < 500 ? 'decline' : 'failure';
}
