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

export const NOT_KEPT: NotKept = { kind: 'not-kept' };

export type KeptResult = Reply | Encoded;

export type StoredResult = KeptResult | NotKept | Alias;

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

// Stored format: one letter for the kind, then the content. A reply's content is a line of JSON
// with its status and headers, then its body. The letter `s` belongs to sealed results.
const NEWLINE = 0x0a;

/** A result whose body or text is larger than `maxBytes` is stored as not kept. */
export function encodeResult(result: Result, maxBytes: number, ttlMs: number): Buffer {
  if (result.kind === 'not-kept') return Buffer.from(`n${ttlMs}`);
  if (result.kind === 'alias') return Buffer.from(`a${result.id} ${result.fingerprint}`);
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
