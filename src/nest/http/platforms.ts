import type {
  IncomingHttpHeaders,
  IncomingMessage,
  OutgoingHttpHeaders,
  ServerResponse,
} from 'node:http';
import type { Carrier } from '../guarded-handler.js';

const READS = new Set(['GET', 'HEAD', 'OPTIONS', 'QUERY', 'SEARCH', 'PROPFIND', 'REPORT']);

/** What Express's and Fastify's requests have in common. */
export interface HttpRequest extends Carrier {
  readonly raw?: IncomingMessage & { readonly user?: unknown };
  readonly user?: unknown;
  readonly method: string;
  readonly originalUrl: string;
  /** The route that matched, on Express and on Fastify. */
  readonly route?: { readonly path?: unknown };
  readonly routeOptions?: { readonly url?: string };
  readonly hostname?: string;
  readonly headers: IncomingHttpHeaders;
  readonly query?: unknown;
  readonly body?: unknown;
  readonly rawBody?: unknown;
  readonly file?: unknown;
  readonly files?: unknown;
}

/** What Express's response and Fastify's reply have in common. */
export interface HttpResponse {
  readonly raw?: ServerResponse;
  getHeaders(): OutgoingHttpHeaders;
  header(name: string, value: unknown): unknown;
  removeHeader(name: string): unknown;
  status(code: number): unknown;
  send(): unknown;
  /** How Nest renders a template on Express, and on Fastify. */
  render?: () => unknown;
  view?: () => unknown;
}

export function rawRequest(request: HttpRequest): IncomingMessage {
  return request.raw ?? (request as unknown as IncomingMessage);
}

export function rawResponse(response: HttpResponse): ServerResponse {
  return response.raw ?? (response as unknown as ServerResponse);
}

export function isRead(method: string): boolean {
  return READS.has(method);
}

/**
 * Express swaps the prototypes of a request and its response, after which V8 gives each a hidden
 * class of its own, copies it for every added property and can cache no lookup on it. Deleting a
 * property turns the object into a dictionary, which has none of these costs.
 */
export function makeCheapToExtend(request: HttpRequest, response: HttpResponse): void {
  if (response.raw) return;
  const { method } = request;
  Reflect.deleteProperty(request, 'method');
  Reflect.deleteProperty(response, 'req');
  Reflect.set(request, 'method', method);
  Reflect.set(response, 'req', request);
}

/** On HTTP/2, only the response's stream knows. */
export function clientHasGone(raw: ServerResponse): boolean {
  return raw.destroyed || (raw as { stream?: { destroyed: boolean } }).stream?.destroyed === true;
}

/** Calls `listener` once the client has hung up or has got its reply, which may be at once. */
export function onClientGone(raw: ServerResponse, listener: () => void): void {
  if (clientHasGone(raw)) listener();
  else raw.once('close', listener);
}

export function carriesBody(status: number): boolean {
  return status !== 204 && status !== 304;
}
