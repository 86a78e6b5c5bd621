import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { carriesBody } from './platforms.js';
import { sameHeader } from './reply-headers.js';

type Chunk = Buffer | string;
type Callback = () => void;
type Writer = (this: ServerResponse, ...args: unknown[]) => never;

export interface HoldObserver {
  wrote?(): void;
  /** The app has ended the reply. Nothing leaves until `release` or `replace`. */
  ended(): void;
}

const HOLD = Symbol('response hold');
type HeldResponse = ServerResponse & { [HOLD]: ResponseHold };

/** While a reply is held, frameworks must see it as sent, or they would send a second one. */
function shadow(
  name: 'headersSent' | 'writableEnded',
  flag: 'begun' | 'ended',
): PropertyDescriptor {
  return {
    configurable: true,
    get(this: HeldResponse): boolean {
      const hold = this[HOLD];
      return hold.holding
        ? hold[flag]
        : (Reflect.get(Object.getPrototypeOf(this), name, this) as boolean);
    },
  };
}

const SHADOWS = {
  headersSent: shadow('headersSent', 'begun'),
  writableEnded: shadow('writableEnded', 'ended'),
};

function toChunk(data: unknown, encoding: unknown): Chunk {
  if (typeof data !== 'string') {
    if (Buffer.isBuffer(data)) return data;
    if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
    throw new TypeError(`A response takes text or bytes, but got a value of type ${typeof data}.`);
  }
  return typeof encoding === 'string' && encoding !== 'utf8'
    ? Buffer.from(data, encoding as BufferEncoding)
    : data;
}

/** Takes in what the app writes to a response, and lets it out only when told to. */
export class ResponseHold {
  holding = true;
  begun = false;
  ended = false;
  bytes = 0;
  /** Fixed when the reply begins, as on a real response. */
  status = 0;
  headers: OutgoingHttpHeaders = {};
  private chunks: Chunk[] = [];
  private onFinish: Callback | undefined;
  private readonly write: Writer;
  private readonly end: Writer;

  constructor(
    private readonly response: ServerResponse,
    private readonly observer: HoldObserver,
  ) {
    const { writeHead, write, end } = response as unknown as Record<
      'writeHead' | 'write' | 'end',
      Writer
    >;
    this.write = write;
    this.end = end;
    (response as HeldResponse)[HOLD] = this;
    Object.defineProperties(response, SHADOWS);
    response.writeHead = (...args: unknown[]) =>
      this.holding ? this.holdHead(args) : writeHead.apply(response, args);
    response.write = (data: unknown, encoding?: unknown, callback?: unknown) =>
      this.holding
        ? this.holdWrite(data, encoding, callback)
        : write.call(response, data, encoding, callback);
    response.end = (...args: unknown[]) =>
      this.holding ? this.holdEnd(args) : end.apply(response, args);
  }

  get body(): Chunk {
    if (this.chunks.length <= 1) return this.chunks[0] ?? '';
    const body = Buffer.concat(this.chunks as Buffer[]);
    this.chunks = [body];
    return body;
  }

  /** Sends what was held, and lets all that follows through. */
  release(): void {
    if (!this.holding) return;
    if (this.begun) this.send(this.status, this.headers, this.body, this.ended);
    this.holding = false;
  }

  /** Sends another reply in place of the one held. */
  replace(status: number, headers: OutgoingHttpHeaders, body: Chunk): void {
    headers['content-length'] = carriesBody(status) ? Buffer.byteLength(body) : undefined;
    headers['transfer-encoding'] = undefined;
    if (this.response.req.httpVersionMajor < 2) this.response.statusMessage = '';
    this.send(status, headers, body, true);
  }

  private send(status: number, headers: OutgoingHttpHeaders, body: Chunk, ends: boolean): void {
    const { response } = this;
    this.holding = false;
    this.chunks = [];
    try {
      // A handler that answers after a timeout may have changed them meanwhile.
      response.statusCode = status;
      const current = response.getHeaders();
      for (const name in current) if (headers[name] === undefined) response.removeHeader(name);
      for (const name in headers) {
        const value = headers[name];
        if (value !== undefined && !sameHeader(value, current[name]))
          response.setHeader(name, value);
      }
      if (!ends) return void this.write.call(response, body);
      if (this.onFinish) response.once('finish', this.onFinish);
      this.end.call(response, body.length > 0 ? body : undefined);
    } catch (error) {
      // Nobody is up the stack any more to catch what Node refuses, such as a status of 1000.
      response.destroy(error as Error);
    }
  }

  private begin(): void {
    if (this.begun) return;
    this.begun = true;
    this.status = this.response.statusCode;
    this.headers = this.response.getHeaders();
  }

  private holdHead([status, ...rest]: unknown[]): ServerResponse {
    const { response } = this;
    if (this.begun) return response;
    response.statusCode = status as number;
    if (typeof rest[0] === 'string') response.statusMessage = rest[0];
    const headers = typeof rest[0] === 'object' && rest[0] !== null ? rest[0] : rest[1];
    if (Array.isArray(headers)) {
      const list = (Array.isArray(headers[0]) ? headers.flat() : headers) as string[];
      for (let at = 0; at < list.length; at += 2) response.removeHeader(list[at]!);
      for (let at = 0; at < list.length; at += 2) response.appendHeader(list[at]!, list[at + 1]!);
    } else {
      const named = headers as Record<string, string> | undefined;
      for (const name in named) response.setHeader(name, named[name]!);
    }
    this.begin();
    return response;
  }

  private holdWrite(data: unknown, encoding: unknown, callback: unknown): boolean {
    const done = typeof encoding === 'function' ? encoding : callback;
    if (typeof done === 'function') process.nextTick(done);
    if (this.ended) return true;
    // A copy, because the writer may reuse its buffer once called back.
    this.add(Buffer.from(toChunk(data, encoding)));
    this.observer.wrote?.();
    return true;
  }

  private holdEnd(args: unknown[]): ServerResponse {
    if (this.ended) return this.response;
    const [data, encoding] = args;
    if (data && typeof data !== 'function') {
      const chunk = toChunk(data, encoding);
      this.add(this.chunks.length > 0 && typeof chunk === 'string' ? Buffer.from(chunk) : chunk);
    }
    this.begin();
    this.onFinish = args.find((arg) => typeof arg === 'function') as Callback | undefined;
    this.ended = true;
    this.observer.ended();
    return this.response;
  }

  private add(chunk: Chunk): void {
    this.begin();
    this.chunks.push(chunk);
    this.bytes += Buffer.byteLength(chunk);
  }
}
