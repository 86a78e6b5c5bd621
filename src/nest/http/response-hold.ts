import { validateHeaderName, validateHeaderValue } from 'node:http';
import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { carriesBody } from './platforms.js';
import { headersOn, sameHeader } from './reply-headers.js';

type Chunk = Buffer | string;
type Callback = () => void;
type Writers = Record<'writeHead' | 'write' | 'end', (...args: unknown[]) => unknown>;

const NO_HEADERS: OutgoingHttpHeaders = Object.freeze({});
const HOLD = Symbol('response hold');
type HeldResponse = ServerResponse & Writers & { [HOLD]: ResponseHold };

/** For listeners that all responses share. */
export function holdOn(response: ServerResponse): ResponseHold {
  return (response as HeldResponse)[HOLD];
}

/** Shared by all responses, because closures for each would be a good part of a request's cost. */
function holdingWriter(name: keyof Writers): Writers[keyof Writers] {
  return function (this: HeldResponse, ...args) {
    const hold = this[HOLD];
    return hold.holding ? hold[name](...args) : hold.writers[name].apply(hold.response, args);
  };
}

/** While a reply is held, frameworks must see it as sent, or they would send a second one. */
function shadow(name: string, flag: 'begun' | 'ended'): PropertyDescriptor {
  return {
    configurable: true,
    get(this: HeldResponse): unknown {
      const hold = this[HOLD];
      return hold.holding ? hold[flag] : Reflect.get(Object.getPrototypeOf(this), name, this);
    },
  };
}

const HOLDING_WRITERS: Writers = {
  writeHead: holdingWriter('writeHead'),
  write: holdingWriter('write'),
  end: holdingWriter('end'),
};
const REPLAYED = 'Idempotent-Replayed';
const EXPOSED = 'access-control-expose-headers';

const HEADERS_SENT = shadow('headersSent', 'begun');
const WRITABLE_ENDED = shadow('writableEnded', 'ended');

function toChunk(data: unknown, encoding: unknown): Chunk {
  if (typeof data === 'string') {
    const isEncoded = typeof encoding === 'string' && encoding !== 'utf8';
    return isEncoded ? Buffer.from(data, encoding as BufferEncoding) : data;
  }
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  throw new TypeError(`A response takes text or bytes, but got a value of type ${typeof data}.`);
}

/** Takes in what the app writes to a response, and lets it out only when told to. */
export abstract class ResponseHold {
  /** The response's own methods, or those of middleware. */
  readonly writers: Writers;
  holding = true;
  begun = false;
  ended = false;
  protected bytes = 0;
  /** Fixed when the reply begins, as on a real response. */
  protected status = 0;
  protected headers = NO_HEADERS;
  private wroteHead = false;
  private chunks: Chunk[] = [];
  private onFinish: Callback | undefined;

  constructor(readonly response: ServerResponse) {
    const held = response as unknown as Writers & { [HOLD]: ResponseHold };
    const { writeHead, write, end } = held;
    this.writers = { writeHead, write, end };
    held[HOLD] = this;
    ({ writeHead: held.writeHead, write: held.write, end: held.end } = HOLDING_WRITERS);
  }

  /** The app has ended the reply. Nothing leaves until `release` or `replace`. */
  protected abstract onEnd(): void;
  protected onWrite(): void {}

  /** For a reply that stays held after its end. */
  protected lookSent(): void {
    Object.defineProperty(this.response, 'headersSent', HEADERS_SENT);
    Object.defineProperty(this.response, 'writableEnded', WRITABLE_ENDED);
  }

  protected get body(): Chunk {
    if (this.chunks.length > 1) this.chunks = [Buffer.concat(this.chunks as Buffer[])];
    return this.chunks[0] ?? '';
  }

  /** Sends what was held, and lets all that follows through. */
  release(): void {
    if (this.holding && this.begun) this.send(this.status, this.headers, this.body, this.ended);
    this.holding = false;
  }

  /** Says in the held reply that the work did not run for this request. */
  markAsReplay(headers = this.headers): void {
    if (headers === NO_HEADERS) return;
    headers[REPLAYED] = 'true';
    // A page on another origin needs to see this, to tell a saved decline from a guard's refusal.
    const exposed = headers[EXPOSED];
    if (headers['access-control-allow-origin'] && !String(exposed).includes(REPLAYED)) {
      headers[EXPOSED] = exposed ? `${String(exposed)},${REPLAYED}` : REPLAYED;
    }
  }

  /** Forgets what was held, and lets the next reply through. False if this one has gone out. */
  discard(): boolean {
    if (!this.holding) return false;
    this.holding = false;
    if (this.response.req.httpVersionMajor < 2) this.response.statusMessage = '';
    return true;
  }

  /** Sends another reply in place of the one held. */
  protected replace(status: number, headers: OutgoingHttpHeaders, body: Chunk): void {
    headers['content-length'] = carriesBody(status) ? Buffer.byteLength(body) : undefined;
    headers['transfer-encoding'] = undefined;
    this.discard();
    this.send(status, headers, body, true);
  }

  writeHead(...[status, second, third]: unknown[]): unknown {
    const { response } = this;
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

  write(...[data, encoding, callback]: unknown[]): boolean {
    const done = typeof encoding === 'function' ? encoding : callback;
    if (typeof done === 'function') process.nextTick(done);
    if (this.ended) return true;
    // A copy, because the writer may reuse its buffer once called back.
    this.add(Buffer.from(toChunk(data, encoding)));
    this.onWrite();
    return true;
  }

  end(...args: unknown[]): unknown {
    if (this.ended) return this.response;
    const [data, encoding] = args;
    if (data && typeof data !== 'function') {
      const chunk = toChunk(data, encoding);
      this.add(this.chunks.length > 0 && typeof chunk === 'string' ? Buffer.from(chunk) : chunk);
    }
    this.begin();
    this.onFinish = args.find((argument) => typeof argument === 'function') as Callback;
    this.ended = true;
    this.onEnd();
    return this.response;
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

  private add(chunk: Chunk): void {
    this.begin();
    this.chunks.push(chunk);
    this.bytes += Buffer.byteLength(chunk);
  }

  private send(status: number, headers: OutgoingHttpHeaders, body: Chunk, ends: boolean): void {
    const { response, writers } = this;
    this.holding = false;
    // Frameworks keep a response, and so all that is on it, for a while.
    this.chunks = [];
    this.headers = NO_HEADERS;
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
      if (this.wroteHead) writers.writeHead.call(response, status, changed);
      if (!ends) return void writers.write.call(response, body);
      if (this.onFinish) response.once('finish', this.onFinish);
      writers.end.call(response, body.length > 0 ? body : undefined);
    } catch (error) {
      // Nobody is up the stack any more to catch what Node refuses, such as a status of 1000.
      response.destroy(error as Error);
    }
  }
}
