import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { ReplyHeaders } from '../../../core/format/result.js';
import { rawResponse, type HttpResponse } from './platforms.js';

/** Cookies are credentials. The others describe one transmission. */
const NEVER_STORED = new Set([
  'set-cookie',
  'connection',
  'keep-alive',
  'transfer-encoding',
  'trailer',
  'content-length',
  'date',
]);

/** Hooks and outer interceptors set these late, and for the request at hand. */
const PER_REQUEST =
  /^(?:set-cookie|access-control-.*|(?:x-)?(?:request-id|correlation-id|trace-id|response-time|ratelimit.*)|traceparent|tracestate|server-timing)$/;

export function isStoredHeader(name: string): boolean {
  return !NEVER_STORED.has(name);
}

/** Node appends to a header's array in place, so a snapshot needs its own. */
export function snapshot(response: HttpResponse): OutgoingHttpHeaders {
  // Fastify keeps headers of its own until it sends.
  const headers = response.raw ? response.getHeaders() : headersOn(rawResponse(response));
  for (const name in headers) {
    const value = headers[name];
    if (Array.isArray(value)) headers[name] = [...value];
  }
  return headers;
}

/** As a plain object, which is much quicker to walk than the one from `getHeaders()`. */
export function headersOn(response: ServerResponse): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = {};
  for (const name of response.getHeaderNames()) headers[name] = response.getHeader(name);
  return headers;
}

export function sameHeader(
  one: OutgoingHttpHeaders[string],
  other: OutgoingHttpHeaders[string],
): boolean {
  return one === other || (Array.isArray(one) && JSON.stringify(one) === JSON.stringify(other));
}

/** What the route did to the headers. Middleware set the rest, and sets them anew for a retry. */
export function headerChanges(
  before: OutgoingHttpHeaders,
  after: OutgoingHttpHeaders,
): ReplyHeaders {
  const changes: ReplyHeaders = {};
  for (const name in after) {
    const value = after[name];
    if (value === undefined || NEVER_STORED.has(name)) continue;
    if (name !== 'content-type' && sameHeader(value, before[name])) continue;
    changes[name] = Array.isArray(value) ? value.map(String) : String(value);
  }
  for (const name in before) {
    if (after[name] === undefined && !NEVER_STORED.has(name)) changes[name] = null;
  }
  return changes;
}

/**
 * The headers of a replay: those of the retry when it reached the interceptor, with the saved
 * changes. Of those set `later`, which describe a placeholder, only the per-request ones count.
 */
export function replayHeaders(
  before: OutgoingHttpHeaders,
  changes: ReplyHeaders,
  later: OutgoingHttpHeaders,
): OutgoingHttpHeaders {
  const headers = { ...before };
  for (const name in changes) headers[name] = changes[name] ?? undefined;
  for (const name in later) {
    if (!sameHeader(later[name], before[name]) && PER_REQUEST.test(name))
      headers[name] = later[name];
  }
  return headers;
}
