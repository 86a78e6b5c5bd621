import { validateHeaderName, validateHeaderValue } from 'node:http';
import { messageOf } from '../events.js';
import type { CallerKind } from '../format/identity.js';
import { NOT_KEPT, UNSTORED_HEADERS, type ReplyHeaders, type Result } from '../format/result.js';
import { encodeValue } from '../format/stored-form.js';
import { ANYTHING, checkOptions, show, wholeNumber } from '../option-checks.js';

/** What a finished record answers to every retry. */
export type Outcome =
  /** The reply to an HTTP request. A body that is not text or bytes is sent as JSON. */
  | { status: number; headers?: Record<string, string | string[]>; body?: unknown }
  /** The result of any other kind of call. */
  | { value: unknown }
  /** Keeps nothing but that the key was used. Retries get a 410. */
  | { erase: true };

export type RecordResolution =
  | Outcome
  /** The work had no effect: let the next retry run it. */
  | { free: true };

export const RESOLVE = 'IdempotencyService.resolve()';

/** An error's words for a person, to whom the name of the service's method means nothing. */
export function sentenceOf(error: unknown): string {
  const method = /^IdempotencyService\.\w+\(\)[^:]*: (.)/;
  return messageOf(error).replace(method, (_all, first: string) => first.toUpperCase());
}

function replyOf(where: string, resolution: Extract<Outcome, { status: number }>): Result {
  const { status, headers: given = {}, body = '' } = resolution;
  checkOptions(
    `${where} of an HTTP record`,
    { ...resolution, status: status ?? null },
    {
      status: wholeNumber('HTTP status', 200, 599),
      headers: { expected: 'an object', accepts: (value) => value?.constructor?.name === 'Object' },
      body: ANYTHING,
    },
  );
  const [type, content] =
    body instanceof Uint8Array
      ? ['application/octet-stream', Buffer.from(body)]
      : typeof body === 'string'
        ? ['text/plain; charset=utf-8', body]
        : ['application/json; charset=utf-8', JSON.stringify(body)];
  const headers: ReplyHeaders = content.length > 0 ? { 'content-type': type } : {};
  for (const [name, value] of Object.entries(given)) {
    // Checked now, because a bad header would fail every replay.
    validateHeaderName(name);
    validateHeaderValue(name, value as string);
    if (!UNSTORED_HEADERS.has(name.toLowerCase())) headers[name.toLowerCase()] = value;
  }
  return { kind: 'reply', status, headers, body: content };
}

export function encodeGiven(value: unknown, where = RESOLVE): string {
  try {
    return encodeValue(value);
  } catch (cause) {
    throw new TypeError(`${where}: the value ${messageOf(cause)}.`, { cause });
  }
}

export function isOnly(flag: 'free' | 'erase', resolution: unknown): boolean {
  const given = Object(resolution) as Record<string, unknown>;
  return Object.keys(given).join() === flag && given[flag] === true;
}

/**
 * Checks what an operator typed. `kind` is `'other'` for any but HTTP, and `undefined` where
 * nothing tells it.
 */
export function resultOf(
  where: string,
  kind: CallerKind | 'other' | undefined,
  outcome: Outcome,
): Result {
  if (isOnly('erase', outcome)) return NOT_KEPT;
  const given = Object(outcome) as { status: number; value: unknown };
  if ((kind ?? 'http') === 'http' && 'status' in given) return replyOf(where, given);
  if (kind !== 'http' && Object.keys(given).join() === 'value') {
    return { kind: 'value', text: encodeGiven(given.value, where) };
  }
  const shapes = [
    (kind ?? 'http') === 'http' && '{ status, headers, body }',
    kind !== 'http' && '{ value }',
    where === RESOLVE && '{ free: true }',
    '{ erase: true }',
  ];
  const record = kind && kind !== 'other' ? `a record of kind '${kind}'` : 'this record';
  throw new TypeError(
    `${where}: ${record} takes ${shapes.filter(Boolean).join(' or ')}, but got ${show(outcome)}.`,
  );
}

/** The first field of the form that `resultOf` asked for, if `sentence` is its refusal as `sentenceOf` gives it. */
export function fieldAskedFor(sentence: string): string | undefined {
  return /^(?:This record|A record of kind '\w+') takes \{ (\w+)/.exec(sentence)?.[1];
}
