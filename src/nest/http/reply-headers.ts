import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { UNSTORED_HEADERS, type ReplyHeaders } from '../../core/format/result.js';
import { rawResponse, type HttpResponse } from './platforms.js';

/** These belong to the request at hand, and would be stale in a replay. */
const PER_REQUEST =
  /^(?:access-control-.*|(?:x-)?(?:request-id|correlation-id|trace-id|response-time|rate-?limit.*)|traceparent|tracestate|server-timing)$/;

/** These describe the body, and so go with it whoever set them. */
const OF_BODY = /^(?:content-(?!security)|etag$|last-modified$|(?:repr-)?digest$)/;

/** As a plain object, which is much quicker to walk than the one from `getHeaders()`. */
export function headersOn(response: ServerResponse): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = {};
  for (const name of response.getHeaderNames()) headers[name] = response.getHeader(name);
  return headers;
}

export function sameHeader(one: unknown, other: unknown): boolean {
  return one === other || (Array.isArray(one) && JSON.stringify(one) === JSON.stringify(other));
}

function cookiesIn(headers: OutgoingHttpHeaders | ReplyHeaders): string[] {
  const cookies = headers['set-cookie'] ?? [];
  return Array.isArray(cookies) ? cookies : [cookies];
}

function nameOf(cookie: string): string {
  return cookie.split('=', 1)[0]!.trim();
}

/** A response's headers when its key was decided. Middleware set those, and does for a retry too. */
export class HeaderBaseline {
  private readonly before: OutgoingHttpHeaders;

  constructor(response: HttpResponse) {
    // Fastify keeps headers of its own until it sends.
    const headers = response.raw ? response.getHeaders() : headersOn(rawResponse(response));
    for (const name in headers) {
      const value = headers[name];
      // Node appends to a header's array in place.
      if (Array.isArray(value)) headers[name] = [...value];
    }
    this.before = headers;
  }

  /** Takes back what was set for a reply that is not going to be sent. */
  restore(response: HttpResponse): void {
    const { before } = this;
    for (const name in response.getHeaders()) {
      response.removeHeader(name);
      // Fastify keeps its own headers apart from those of the raw response.
      response.raw?.removeHeader(name);
    }
    for (const name in before) if (!OF_BODY.test(name)) response.header(name, before[name]);
  }

  /** What the route did to the headers. */
  changesIn(after: OutgoingHttpHeaders, keptCookies: readonly string[]): ReplyHeaders {
    const { before } = this;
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
    if (keptCookies.length === 0) return changes;
    const cookies = cookiesIn(after).filter(
      (cookie) =>
        keptCookies.some((name) => name.trim() === nameOf(cookie)) &&
        !cookiesIn(before).includes(cookie),
    );
    if (cookies.length > 0) changes['set-cookie'] = cookies;
    return changes;
  }

  /** For a replay. Of the headers set `later`, for its placeholder, only per-request ones count. */
  with(changes: ReplyHeaders, later: OutgoingHttpHeaders): OutgoingHttpHeaders {
    const { before } = this;
    const headers: OutgoingHttpHeaders = {};
    for (const name in before) if (!OF_BODY.test(name)) headers[name] = before[name];
    for (const name in changes) headers[name] = changes[name] ?? undefined;
    for (const name in later) if (PER_REQUEST.test(name)) headers[name] = later[name];

    const saved = cookiesIn(changes);
    const own = cookiesIn(later).filter((cookie) => !saved.map(nameOf).includes(nameOf(cookie)));
    if (saved.length + own.length > 0) headers['set-cookie'] = [...own, ...saved];
    return headers;
  }
}
