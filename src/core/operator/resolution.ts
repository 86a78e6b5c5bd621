import { validateHeaderName, validateHeaderValue } from 'node:http';
import { messageOf } from '../events.js';
import type { CallerKind } from '../format/identity.js';
import { UNSTORED_HEADERS, type ReplyHeaders, type Result } from '../format/result.js';
import { encodeValue } from '../format/stored-form.js';
import { ANYTHING, checkOptions, show, wholeNumber } from '../option-checks.js';

export type RecordResolution =
  /** The work had no effect: let the next retry run it. */
  | { free: true }
  /** The reply to an HTTP request. A body that is not text or bytes is sent as JSON. */
  | { status: number; headers?: Record<string, string | string[]>; body?: unknown }
  /** The result of any other kind of call. */
  | { value: unknown };

export const RESOLVE = 'IdempotencyService.resolve()';

function replyOf(resolution: Extract<RecordResolution, { status: number }>): Result {
  const { status, headers: given = {}, body = '' } = resolution;
  checkOptions(
    `${RESOLVE} of an HTTP record`,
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

export function encodeGiven(value: unknown): string {
  try {
    return encodeValue(value);
  } catch (cause) {
    throw new TypeError(`${RESOLVE}: the value ${messageOf(cause)}.`, { cause });
  }
}

/** Checks what an operator typed. `undefined` frees the key. */
export function resultOf(kind: CallerKind, resolution: RecordResolution): Result | undefined {
  const names = Object.keys(resolution ?? {}).join();
  if (names === 'free' && (resolution as { free: unknown }).free === true) return undefined;
  if (kind === 'http' && 'status' in Object(resolution))
    return replyOf(resolution as { status: number });
  if (kind !== 'http' && names === 'value') {
    return { kind: 'value', text: encodeGiven((resolution as { value: unknown }).value) };
  }
  const shape = kind === 'http' ? '{ status, headers, body }' : '{ value }';
  throw new TypeError(
    `${RESOLVE}: a record of kind '${kind}' takes ${shape} or { free: true }, but got ${show(resolution)}.`,
  );
}
