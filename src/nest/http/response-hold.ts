import { validateHeaderName, validateHeaderValue } from 'node:http';
import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { carriesBody } from './platforms.js';
import { headersOn, sameHeader } from './reply-headers.js';

type Chunk = Buffer | string;
type Callback = () => void;
type Writer = (this: ServerResponse, ...args: unknown[]) => unknown;
type Writers = Record<'writeHead' | 'write' | 'end', Writer>;

export interface HoldObserver {
  wrote?(): void;
  piped?(source: Readable): void;
  /** The app has ended the reply. Nothing leaves until `release` or `replace`. */
  ended(hold: ResponseHold): void;
}

const HOLD = Symbol('response hold');
type HeldResponse = ServerResponse & { [HOLD]: ResponseHold };

const NO_HEADERS: OutgoingHttpHeaders = Object.freeze({});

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

const HEADERS_SENT = shadow('headersSent', 'begun');
const WRITABLE_ENDED = shadow('writableEnded', 'ended');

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

// Shared by all responses, because closures for each would be a good part of a request's cost.
function writeHead(this: ServerResponse, ...args: unknown[]): unknown {
  return (this as HeldResponse)[HOLD].onWriteHead(args);
}

function write(this: ServerResponse, ...args: unknown[]): unknown {
  return (this as HeldResponse)[HOLD].onWrite(args);
}

function end(this: ServerResponse, ...args: unknown[]): unknown {
  return (this as HeldResponse)[HOLD].onEnd(args);
}

function pipe(this: ServerResponse, source: Readable): void {
  (this as HeldResponse)[HOLD].onPipe(source);
}

/** Takes in what the app writes to a response, and lets it out only when told to. */
export class ResponseHold {
  begun = false;
  ended = false;
  bytes = 0;
  /** Fixed when the reply begins, as on a real response. */
  status = 0;
  headers = NO_HEADERS;
  private wroteHead = false;
  private chunks: Chunk[] = [];
  private onFinish: Callback | undefined;
  private readonly writeHead: Writer;
  private readonly write: Writer;
  private readonly end: Writer;

  private constructor(
    private readonly response: ServerResponse,
    /** Dropped when the reply leaves: frameworks keep a response, and all on it, for a while. */
    private observer: HoldObserver | undefined,
  ) {
    const writers = response as unknown as Writers;
    ({ writeHead: this.writeHead, write: this.write, end: this.end } = writers);
    (response as HeldResponse)[HOLD] = this;
    writers.writeHead = writeHead;
    writers.write = write;
    writers.end = end;
  }

  /** Holds a reply only until its end, at which `ended` must replace it. */
  static untilEnd(response: ServerResponse, ended: HoldObserver['ended']): void {
    new ResponseHold(response, { ended });
  }

  /** Holds a reply for as long as the observer likes, and makes it look sent meanwhile. */
  static untilTold(response: ServerResponse, observer: HoldObserver): ResponseHold {
    const hold = new ResponseHold(response, observer);
    response.on('pipe', pipe);
    Object.defineProperty(response, 'headersSent', HEADERS_SENT);
    Object.defineProperty(response, 'writableEnded', WRITABLE_ENDED);
    return hold;
  }

  get holding(): boolean {
    return this.observer !== undefined;
  }

  get body(): Chunk {
    if (this.chunks.length <= 1) return this.chunks[0] ?? '';
    const body = Buffer.concat(this.chunks as Buffer[]);
    this.chunks = [body];
    return body;
  }

  /** Sends what was held, and lets all that follows through. */
  release(): void {
    if (this.holding && this.begun) this.send(this.status, this.headers, this.body, this.ended);
    this.observer = undefined;
  }

  /** Forgets what was held, and lets the next reply through. False if this one has gone out. */
  discard(): boolean {
    if (!this.holding) return false;
    this.observer = undefined;
    if (this.response.req.httpVersionMajor < 2) this.response.statusMessage = '';
    return true;
  }

  /** Sends another reply in place of the one held. */
  replace(status: number, headers: OutgoingHttpHeaders, body: Chunk): void {
    headers['content-length'] = carriesBody(status) ? Buffer.byteLength(body) : undefined;
    headers['transfer-encoding'] = undefined;
    this.discard();
    this.send(status, headers, body, true);
  }

  private send(status: number, headers: OutgoingHttpHeaders, body: Chunk, ends: boolean): void {
    const { response } = this;
    this.observer = undefined;
    this.headers = NO_HEADERS;
    this.chunks.length = 0;
    try {
      // A handler that answers after a timeout may have changed them meanwhile.
      response.statusCode = status;
      const current = headersOn(response);
      for (const name in current) if (headers[name] === undefined) response.removeHeader(name);
      const changed: OutgoingHttpHeaders = {};
      for (const name in headers) {
        const value = headers[name];
        if (value === undefined || sameHeader(value, current[name])) continue;
        if (this.wroteHead) changed[name] = value;
        else response.setHeader(name, value);
      }
      if (this.wroteHead) this.writeHead.call(response, status, changed);
      if (!ends) return void this.write.call(response, body);
      if (this.onFinish) response.once('finish', this.onFinish);
      this.end.call(response, body.length > 0 ? body : undefined);
    } catch (error) {
      // Nobody is up the stack any more to catch what Node refuses, such as a status of 1000.
      response.destroy(error as Error);
    }
  }

  private begin(given?: OutgoingHttpHeaders): void {
    if (this.begun) return;
    const headers = headersOn(this.response);
    for (const name in given) {
      // Checked now, because a bad header would fail every replay.
      validateHeaderName(name);
      validateHeaderValue(name, given[name] as string);
      headers[name.toLowerCase()] = given[name];
    }
    this.begun = true;
    this.status = this.response.statusCode;
    this.headers = headers;
  }

  onWriteHead(args: unknown[]): unknown {
    const { response } = this;
    if (!this.holding) return this.writeHead.apply(response, args);
    const [status, second, third] = args;
    if (this.begun) return response;
    response.statusCode = status as number;
    if (typeof second === 'string') response.statusMessage = second;
    const headers = typeof second === 'object' && second !== null ? second : third;
    if (Array.isArray(headers)) {
      const list = (Array.isArray(headers[0]) ? headers.flat() : headers) as string[];
      for (let at = 0; at < list.length; at += 2) response.removeHeader(list[at]!);
      for (let at = 0; at < list.length; at += 2) response.appendHeader(list[at]!, list[at + 1]!);
    }
    this.begin(Array.isArray(headers) ? undefined : (headers as OutgoingHttpHeaders | undefined));
    this.wroteHead = true;
    return response;
  }

  onWrite(args: unknown[]): unknown {
    if (!this.holding) return this.write.apply(this.response, args);
    const [data, encoding, callback] = args;
    const done = typeof encoding === 'function' ? encoding : callback;
    if (typeof done === 'function') process.nextTick(done);
    if (this.ended) return true;
    // A copy, because the writer may reuse its buffer once called back.
    this.add(Buffer.from(toChunk(data, encoding)));
    this.observer?.wrote?.();
    return true;
  }

  onEnd(args: unknown[]): unknown {
    if (!this.holding) return this.end.apply(this.response, args);
    if (this.ended) return this.response;
    const [data, encoding] = args;
    if (data && typeof data !== 'function') {
      const chunk = toChunk(data, encoding);
      this.add(this.chunks.length > 0 && typeof chunk === 'string' ? Buffer.from(chunk) : chunk);
    }
    this.begin();
    this.onFinish = args.find(isFunction);
    this.ended = true;
    this.observer?.ended(this);
    return this.response;
  }

  onPipe(source: Readable): void {
    this.observer?.piped?.(source);
  }

  private add(chunk: Chunk): void {
    this.begin();
    this.chunks.push(chunk);
    this.bytes += Buffer.byteLength(chunk);
  }
}

function isFunction(value: unknown): value is Callback {
  return typeof value === 'function';
}
