import { isIP } from 'node:net';
import { fingerprint } from '../../../core/fingerprint.js';
import { rawRequest, type HttpRequest } from './messages.js';
import { formOf } from './uploads.js';

/** Whether the request has a body that no parser has turned into `request.body`. */
export function hasUnreadBody(request: HttpRequest): boolean {
  const { body, headers } = request;
  if (typeof (body as { pipe?: unknown } | null | undefined)?.pipe === 'function') return true;
  if (body !== undefined) return false;
  const length = headers['content-length'];
  if (length !== undefined) return Number(length) > 0;

  const raw = rawRequest(request);
  const { stream } = raw as { stream?: { endAfterHeaders: boolean } };
  const mayHaveBody = stream ? !stream.endAfterHeaders : headers['transfer-encoding'] !== undefined;
  return mayHaveBody && !(raw.complete && raw.readableLength === 0 && !raw.readableDidRead);
}

export function pathOf({ originalUrl }: HttpRequest): string {
  const queryAt = originalUrl.indexOf('?');
  return queryAt < 0 ? originalUrl : originalUrl.slice(0, queryAt);
}

/** A name may stand for a tenant. An address differs from one replica to the next. */
export function hostNameOf({ hostname = '' }: Pick<HttpRequest, 'hostname'>): string {
  if (hostname.startsWith('[') || isIP(hostname)) return '';
  return (hostname.endsWith('.') ? hostname.slice(0, -1) : hostname).toLowerCase();
}

/** Stored format: the fields of the array, and their order. */
export function fingerprintOf(
  request: HttpRequest,
  credentials: string | undefined,
  content: readonly unknown[],
): string {
  const fields = [request.method, hostNameOf(request), pathOf(request), credentials, ...content];
  return fingerprint(fields, -1);
}

/** The query, the parsed body and the files. Asynchronous only for uploads. */
export function contentOf(request: HttpRequest): unknown[] | Promise<unknown[]> {
  // Express parses the query anew on each read.
  const query = request.originalUrl.includes('?') ? request.query : {};
  if (!/^\s*multipart\//i.test(request.headers['content-type'] ?? '')) return [query, request.body];
  return formOf(request).then(({ fields, files }) => [query, fields, files]);
}
