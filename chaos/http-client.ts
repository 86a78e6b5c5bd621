import { connect, type Socket } from 'node:net';
import type { Reply } from './protocol.js';

const REQUEST_LIMIT_MS = 60_000;
const END_OF_HEAD = '\r\n\r\n';
/** All connections read into this, and copy what they got at once. */
const readBuffer = Buffer.allocUnsafe(64 * 1024);

export interface HttpReply extends Reply {
  readonly replayed: boolean;
}

export interface HttpRequest {
  readonly path: string;
  readonly body: object;
  readonly headers?: Record<string, string>;
  /** Ends the connection if no reply has come by then. */
  readonly hangUpMs?: number | undefined;
}

/** Thrown for a reply that the client cannot read, which must not pass for a lost one. */
export class UnreadableReply extends Error {}

/** Undefined until all of the reply is there. `text` has one character for each byte. */
function parseReply(text: string): (HttpReply & { isLast: boolean }) | undefined {
  const headLength = text.indexOf(END_OF_HEAD);
  if (headLength < 0) return undefined;
  const head = text.slice(0, headLength);
  const length = /^content-length: (\d+)/im.exec(head)?.[1];
  if (!length) throw new UnreadableReply(`A reply has no Content-Length: ${text}`);
  const body = text.slice(headLength + END_OF_HEAD.length);
  if (body.length < Number(length)) return undefined;
  return {
    status: Number(head.slice('HTTP/1.1 '.length, 'HTTP/1.1 200'.length)),
    location: /^location: (.*)/im.exec(head)?.[1],
    body,
    replayed: /^idempotent-replayed: true/im.test(head),
    isLast: /^connection: close/im.test(head),
  };
}

/** A keep-alive connection, which carries one request at a time. */
class Connection {
  private readonly socket: Socket;
  private received = '';
  private waiting: { resolve(reply: HttpReply): void; reject(error: unknown): void } | undefined;
  private hangUpTimer: NodeJS.Timeout | undefined;

  constructor(
    port: number,
    private readonly idle: Connection[],
  ) {
    const onread = { buffer: readBuffer, callback: (bytes: number) => this.read(bytes) };
    this.socket = connect({ host: '127.0.0.1', port, noDelay: true, onread })
      .on('error', (error) => this.waiting?.reject(error))
      .on('close', () => this.waiting?.reject(new Error('The connection ended without a reply.')));
  }

  get isOpen(): boolean {
    return this.socket.writable;
  }

  send(text: string, hangUpMs: number): Promise<HttpReply> {
    this.hangUpTimer = setTimeout(() => this.socket.destroy(), hangUpMs);
    this.socket.write(text);
    return new Promise((resolve, reject) => (this.waiting = { resolve, reject }));
  }

  private read(bytes: number): true {
    this.received += readBuffer.toString('latin1', 0, bytes);
    try {
      const reply = parseReply(this.received);
      if (!reply) return true;
      clearTimeout(this.hangUpTimer);
      this.waiting!.resolve(reply);
      this.waiting = undefined;
      this.received = '';
      if (reply.isLast) this.socket.destroy();
      else this.idle.push(this);
    } catch (error) {
      this.socket.destroy(error as Error);
    }
    return true;
  }
}

/**
 * Posts JSON to one server, and uses a connection for as long as the server keeps it open. It does
 * far less than `node:http`, which leaves the machine's time to the apps.
 */
export class HttpClient {
  private readonly idle: Connection[] = [];

  constructor(private readonly port: number) {}

  /** Rejects unless a whole reply arrives. */
  post({ path, body, headers, hangUpMs = REQUEST_LIMIT_MS }: HttpRequest): Promise<HttpReply> {
    const json = JSON.stringify(body);
    let head = `POST ${path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json`;
    for (const name in headers) head += `\r\n${name}: ${headers[name]}`;
    head += `\r\ncontent-length: ${Buffer.byteLength(json)}`;
    return this.connection().send(head + END_OF_HEAD + json, hangUpMs);
  }

  private connection(): Connection {
    for (let last = this.idle.pop(); last; last = this.idle.pop()) if (last.isOpen) return last;
    return new Connection(this.port, this.idle);
  }
}
