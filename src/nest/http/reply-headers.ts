import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { UNSTORED_HEADERS, type ReplyHeaders } from '../../core/format/result.js';
import { rawResponse, type HttpResponse } from './platforms.js';

/** These belong to the request at hand, and would be stale in a replay. */
const PER_REQUEST =
  /^(?:access-control-.*|(?:x-)?(?:request-id|correlation-id|trace-id|response-time|rate-?limit.*)|traceparent|tracestate|server-timing)$/;

/** These describe the body, and so go with it whoever set them. */
const OF_BODY = /^(?:content-(?!security)|etag$|last-modified$|(?:repr-)?digest$)/;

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

/** Takes back what was set for a reply that is not going to be sent. */
export function restoreHeaders(response: HttpResponse, before: OutgoingHttpHeaders): void {
  for (const name in response.getHeaders()) {
    response.removeHeader(name);
    // Fastify keeps its own headers apart from those of the raw response.
    response.raw?.removeHeader(name);
  }
  for (const name in before) if (!OF_BODY.test(name)) response.header(name, before[name]);
}

function cookiesIn(headers: OutgoingHttpHeaders | ReplyHeaders): string[] {
  return [headers['set-cookie'] ?? []].flat();
}

function nameOf(cookie: string): string {
  return cookie.split('=', 1)[0]!.trim();
}

/** What the route did to the headers. Middleware set the rest, and sets them anew for a retry. */
export function headerChanges(
  before: OutgoingHttpHeaders,
  after: OutgoingHttpHeaders,
  keptCookies: readonly string[],
): ReplyHeaders {
  const changes: ReplyHeaders = {};
  for (const name in after) {
    const value = after[name];
    if (value === undefined || UNSTORED_HEADERS.has(name)) continue;
    if (!OF_BODY.test(name) && (sameHeader(value, before[name]) || PER_REQUEST.test(name)))
      continue;
    changes[name] = Array.isArray(value) ? value.map(String) : String(value);
  }
  for (const name in before) {
    if (after[name] === undefined && !UNSTORED_HEADERS.has(name)) changes[name] = null;
  }
  const cookies = cookiesIn(after).filter(
    (cookie) =>
      keptCookies.some((name) => name.trim() === nameOf(cookie)) &&
      !cookiesIn(before).includes(cookie),
  );
  if (cookies.length > 0) changes['set-cookie'] = cookies;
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
  const headers: OutgoingHttpHeaders = {};
  for (const name in before) if (!OF_BODY.test(name)) headers[name] = before[name];
  for (const name in changes) headers[name] = changes[name] ?? undefined;
  for (const name in later) if (PER_REQUEST.test(name)) headers[name] = later[name];

  const saved = cookiesIn(changes);
  const own = cookiesIn(later).filter((cookie) => !saved.map(nameOf).includes(nameOf(cookie)));
  if (saved.length + own.length > 0) headers['set-cookie'] = [...own, ...saved];
  return headers;
}
