import { promisify } from 'node:util';
import zlib from 'node:zlib';
import type { Reply } from '../../core/format/result.js';
import { rawResponse, type HttpRequest, type HttpResponse } from './platforms.js';
import { HeaderBaseline } from './reply-headers.js';
import { ResponseHold } from './response-hold.js';

const DECODERS = new Map<unknown, typeof zlib.gunzip>([
  ['gzip', zlib.gunzip],
  ['deflate', zlib.inflate],
  ['br', zlib.brotliDecompress],
  // From Node 22.15 on.
  ['zstd', Reflect.get(zlib, 'zstdDecompress')],
]);

const REFUSED = /;\s*q=0(?:\.0*)?\s*$/;

function accepts(request: HttpRequest, encoding: string): boolean {
  const offers = String(request.headers['accept-encoding']).toLowerCase().split(',');
  return offers.some((it) => it.split(';')[0]!.trim() === encoding && !REFUSED.test(it));
}

/** Fastify compresses before the reply is saved, and a retry may not accept that encoding. */
export function readableBy(request: HttpRequest, reply: Reply): Reply | Promise<Reply> {
  const encoding = reply.headers['content-encoding'];
  const decode = DECODERS.get(encoding);
  if (!decode || accepts(request, encoding as string)) return reply;
  return promisify(decode)(reply.body).then(
    (body) => ({ ...reply, body, headers: { ...reply.headers, 'content-encoding': null } }),
    // Not what its header claims: the retry gets what the first caller got.
    () => reply,
  );
}

/**
 * Sends the saved reply in place of whatever Nest sends next. The request thus ends as any other,
 * where sending it directly would have Fastify log an error about a second reply.
 */
export class Replay extends ResponseHold {
  private readonly baseline: HeaderBaseline;

  constructor(
    response: HttpResponse,
    private readonly reply: Reply,
  ) {
    super(rawResponse(response));
    this.baseline = new HeaderBaseline(response);
    response.status(reply.status);
  }

  protected onEnd(): void {
    const { status, headers: saved, body } = this.reply;
    const headers = this.baseline.with(saved, this.headers);
    this.markAsReplay(headers);
    this.replace(status, headers, body);
  }
}
