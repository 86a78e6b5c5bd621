import type { IncomingMessage } from 'node:http';
import { isIPv4 } from 'node:net';
import { IdempotencyPayloadUnsupportedException } from '../exceptions.js';
import type { Arrival } from '../transport.js';
import { withLostDigits } from './lost-digits.js';
import { rawRequest, type HttpRequest } from './platforms.js';
import { formOf } from './uploads.js';

function declaresBody({ headers }: HttpRequest, raw: IncomingMessage): boolean {
  const length = headers['content-length'];
  if (length !== undefined) return Number(length) > 0;
  const { stream } = raw as { stream?: { endAfterHeaders: boolean } };
  const mayHaveBody = stream ? !stream.endAfterHeaders : headers['transfer-encoding'] !== undefined;
  return mayHaveBody && !(raw.complete && raw.readableLength === 0 && !raw.readableDidRead);
}

/** Whether the request has a body that no parser has turned into `request.body`. */
export function hasUnreadBody(request: HttpRequest): boolean {
  const { body } = request;
  if (typeof (body as { pipe?: unknown } | null | undefined)?.pipe === 'function') return true;
  const raw = rawRequest(request);
  if (body === undefined) return declaresBody(request, raw);
  // Middleware may set a body without reading any. A serverless adapter does too, but its stand-in
  // for the stream has no bytes waiting.
  if (raw.readableDidRead) return false;
  return (
    ((raw.complete as unknown) === false || raw.readableLength > 0) && declaresBody(request, raw)
  );
}

export function isMultipart({ headers }: HttpRequest): boolean {
  return /^\s*multipart\//i.test(headers['content-type'] ?? '');
}

/** A host name may be what tells tenants apart. An IP address only differs between replicas. */
export function hostNameOf({ hostname = '' }: Pick<HttpRequest, 'hostname'>): string {
  if (hostname.startsWith('[') || hostname.includes(':') || isIPv4(hostname)) return '';
  return (hostname.endsWith('.') ? hostname.slice(0, -1) : hostname).toLowerCase();
}

/** The query, the parsed body and the files. Asynchronous only for uploads. */
function contentOf(request: HttpRequest, hasQuery: boolean): unknown[] | Promise<unknown[]> {
  if (hasUnreadBody(request)) {
    throw new IdempotencyPayloadUnsupportedException(
      'No parser read the body of this request, so a retry cannot be compared with it. Send a Content-Type that the server parses, or give the route a payload option.',
      { statusCode: 415 },
    );
  }
  // Express parses the query anew on each read.
  const query = hasQuery ? request.query : {};
  if (!isMultipart(request)) return [query, request.body];
  return formOf(request).then(({ fields, files }) => [query, fields, files]);
}

function routeOf(request: HttpRequest, path: string): Arrival['route'] {
  const { method, raw } = request;
  const found = raw ? request.routeOptions?.url : request.route?.path;
  const pattern = typeof found === 'string' ? found : '*';
  const route = `${method} ${path}`;
  return pattern === path ? route : [route, `${method} ${pattern}`];
}

export function arrivalOf(request: HttpRequest, version: string | undefined): Arrival {
  const { method, originalUrl, headers, raw, rawBody } = request;
  const queryAt = originalUrl.indexOf('?');
  const path = queryAt < 0 ? originalUrl : originalUrl.slice(0, queryAt);
  return {
    kind: 'http',
    operation: '',
    route: routeOf(request, path),
    // On Fastify, middleware sees and changes only the raw request.
    caller: { user: request.user ?? raw?.user, headers, holders: raw ? [request, raw] : [request] },
    address: [method, hostNameOf(request), path],
    version,
    content: () => contentOf(request, queryAt >= 0),
    lostInParsing: () =>
      Buffer.isBuffer(rawBody) && /json/i.test(headers['content-type'] ?? '')
        ? withLostDigits(rawBody)
        : undefined,
  };
}
