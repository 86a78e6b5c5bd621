import { request, type IncomingHttpHeaders, type OutgoingHttpHeaders } from 'node:http';

export interface Sent {
  key?: string | string[];
  method?: string;
  /** Text and bytes go as they are, anything else as JSON. */
  body?: unknown;
  headers?: OutgoingHttpHeaders;
  signal?: AbortSignal;
}

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  bytes: Buffer;
  text: string;
  /** The body, if it is JSON. */
  json: any;
  replayed: boolean;
  /** A refusal's code, without its prefix. */
  code: string | undefined;
}

/** Sends one request over its own connection, and gives the reply exactly as it came. */
export function send(url: string, { key, method = 'POST', body, headers, signal }: Sent = {}) {
  const isRaw = body === undefined || typeof body === 'string' || Buffer.isBuffer(body);
  const content = isRaw ? body : JSON.stringify(body);
  return new Promise<Answer>((resolve, reject) => {
    const allHeaders = {
      ...(key !== undefined && { 'idempotency-key': key }),
      ...(content !== undefined && { 'content-type': 'application/json' }),
      ...headers,
    };
    request(url, { method, headers: allHeaders, signal, agent: false }, (response) => {
      response
        .toArray()
        .then((chunks) => {
          const bytes = Buffer.concat(chunks);
          const text = bytes.toString();
          const { 'content-type': type, 'content-encoding': encoding } = response.headers;
          const json = type?.includes('json') && !encoding && text ? JSON.parse(text) : undefined;
          resolve({
            status: response.statusCode!,
            headers: response.headers,
            bytes,
            text,
            json,
            replayed: response.headers['idempotent-replayed'] === 'true',
            code: json?.code?.replace?.('IDEMPOTENCY_', ''),
          });
        })
        .catch(reject);
    })
      .on('error', reject)
      .end(content);
  });
}
