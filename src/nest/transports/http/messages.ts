import type {
  IncomingHttpHeaders,
  IncomingMessage,
  OutgoingHttpHeaders,
  ServerResponse,
} from 'node:http';
import type { Carrier } from '../../guarded-handler.js';
import type { CallerSource } from '../caller.js';

/** What Express's and Fastify's requests have in common. */
export interface HttpRequest extends Carrier, CallerSource {
  readonly raw?: IncomingMessage;
  readonly method: string;
  readonly originalUrl: string;
  readonly hostname?: string;
  readonly headers: IncomingHttpHeaders;
  readonly query?: unknown;
  readonly body?: unknown;
  readonly file?: unknown;
  readonly files?: unknown;
}

/** What Express's response and Fastify's reply have in common. */
export interface HttpResponse {
  readonly raw?: ServerResponse;
  getHeaders(): OutgoingHttpHeaders;
  header(name: string, value: string): unknown;
  status(code: number): unknown;
  send(): unknown;
}

export function rawRequest(request: HttpRequest): IncomingMessage {
  return request.raw ?? (request as unknown as IncomingMessage);
}

export function rawResponse(response: HttpResponse): ServerResponse {
  return response.raw ?? (response as unknown as ServerResponse);
}

export function carriesBody(status: number): boolean {
  return status !== 204 && status !== 304;
}
