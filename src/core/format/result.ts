import { encodeAndCopy, type Encoding, type Hides } from './stored-form.js';

/** `null` stands for a header that the route removed. */
export type ReplyHeaders = Record<string, string | string[] | null>;

export interface Reply<Body = Buffer> {
  readonly kind: 'reply';
  readonly status: number;
  readonly headers: ReplyHeaders;
  readonly body: Body;
}

/** What the work returned, or the definite error that it threw, as `encodeValue` writes it. */
export interface Encoded {
  readonly kind: 'value' | 'error';
  readonly text: string;
}

export interface NotKept {
  readonly kind: 'not-kept';
  /** The record's own TTL, for the result that an operator gives it later. */
  readonly ttlMs?: number | undefined;
}

/** Stands in for the record of the same call under another scope. */
export interface Alias {
  readonly kind: 'alias';
  readonly id: string;
  readonly fingerprint: string;
}

/** How a `@Resumable()` method ended, on a record whose caller has yet to get an answer. */
export interface MethodResult {
  readonly kind: 'method';
  readonly name: string;
  readonly outcome: Encoded | NotKept;
}

export const NOT_KEPT: NotKept = { kind: 'not-kept' };

export type KeptResult = Reply | Encoded;

export type StoredResult = KeptResult | NotKept | Alias | MethodResult;

export type Result = Reply<Buffer | string> | StoredResult;

/** Cookies are credentials. The others describe one transmission. */
export const UNSTORED_HEADERS: ReadonlySet<string> = new Set([
  'set-cookie',
  'connection',
  'keep-alive',
  'transfer-encoding',
  'trailer',
  'content-length',
  'date',
]);

/** What cannot be stored is not kept: the work has run, so this must not throw. */
export function resultOf(
  kind: Encoded['kind'],
  value: unknown,
  hides?: Hides,
): (Encoded & Encoding) | NotKept {
  try {
    const { text, copy } = encodeAndCopy(value, hides);
    return { kind, text, copy };
  } catch {
    return NOT_KEPT;
  }
}

// Stored format: one letter for the kind, then the content. A reply's content is a line of JSON
// with its status and headers, then its body. A method's is a line with its name, then the result
// that is its outcome. The letter `s` belongs to sealed results.
const NEWLINE = 0x0a;

/** A result whose body or text is larger than `maxBytes` is stored as not kept. */
export function encodeResult(result: Result, maxBytes: number, ttlMs: number): Buffer {
  if (result.kind === 'not-kept') return Buffer.from(`n${ttlMs}`);
  if (result.kind === 'alias') return Buffer.from(`a${result.id} ${result.fingerprint}`);
  if (result.kind === 'method') {
    const outcome = encodeResult(result.outcome, maxBytes, ttlMs);
    if (outcome[0] === 'n'.charCodeAt(0)) return outcome;
    return Buffer.concat([Buffer.from(`m${JSON.stringify(result.name)}\n`), outcome]);
  }
  const [head, content] =
    result.kind === 'reply'
      ? [`r${JSON.stringify([result.status, result.headers])}\n`, result.body]
      : [result.kind === 'value' ? 'v' : 'e', result.text];
  const contentBytes = Buffer.byteLength(content);
  if (contentBytes > maxBytes) return encodeResult(NOT_KEPT, maxBytes, ttlMs);

  const bytes = Buffer.allocUnsafe(Buffer.byteLength(head) + contentBytes);
  const offset = bytes.write(head);
  if (typeof content === 'string') bytes.write(content, offset);
  else bytes.set(content, offset);
  return bytes;
}

export function decodeResult(bytes: Buffer): StoredResult {
  switch (String.fromCharCode(bytes[0] ?? 0)) {
    case 'r': {
      const end = bytes.indexOf(NEWLINE);
      const [status, headers]: [number, ReplyHeaders] = JSON.parse(bytes.toString('utf8', 1, end));
      return { kind: 'reply', status, headers, body: bytes.subarray(end + 1) };
    }
    case 'm': {
      const end = bytes.indexOf(NEWLINE);
      const outcome = decodeResult(bytes.subarray(end + 1)) as Encoded;
      return { kind: 'method', name: JSON.parse(bytes.toString('utf8', 1, end)), outcome };
    }
    case 'v':
      return { kind: 'value', text: bytes.toString('utf8', 1) };
    case 'e':
      return { kind: 'error', text: bytes.toString('utf8', 1) };
    case 'n':
      return { kind: 'not-kept', ttlMs: Number(bytes.toString('latin1', 1)) || undefined };
    case 'a': {
      const [id, fingerprint] = bytes.toString('latin1', 1).split(' ') as [string, string];
      return { kind: 'alias', id, fingerprint };
    }
    default:
      throw new Error('Its result is damaged.');
  }
}
