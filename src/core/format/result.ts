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

export const NOT_KEPT = { kind: 'not-kept' } as const;

export type KeptResult = Reply | Encoded;

export type Result = Reply<Buffer | string> | Encoded | typeof NOT_KEPT;

// Stored format: one letter for the kind, then the content. A reply's content is a line of JSON
// with its status and headers, then its body. The letter `s` belongs to sealed results.
const NOT_KEPT_BYTES = Buffer.from('n');
const NEWLINE = 0x0a;

/** A result whose body or text is larger than `maxBytes` is stored as not kept. */
export function encodeResult(result: Result, maxBytes: number): Buffer {
  if (result.kind === 'not-kept') return NOT_KEPT_BYTES;
  const [head, content] =
    result.kind === 'reply'
      ? [`r${JSON.stringify([result.status, result.headers])}\n`, result.body]
      : [result.kind === 'value' ? 'v' : 'e', result.text];
  const contentBytes = Buffer.byteLength(content);
  if (contentBytes > maxBytes) return NOT_KEPT_BYTES;

  const bytes = Buffer.allocUnsafe(Buffer.byteLength(head) + contentBytes);
  const offset = bytes.write(head);
  if (typeof content === 'string') bytes.write(content, offset);
  else bytes.set(content, offset);
  return bytes;
}

export function decodeResult(bytes: Buffer): KeptResult | typeof NOT_KEPT {
  switch (String.fromCharCode(bytes[0] ?? 0)) {
    case 'r': {
      const end = bytes.indexOf(NEWLINE);
      const [status, headers] = JSON.parse(bytes.toString('utf8', 1, end)) as [
        number,
        ReplyHeaders,
      ];
      return { kind: 'reply', status, headers, body: bytes.subarray(end + 1) };
    }
    case 'v':
      return { kind: 'value', text: bytes.toString('utf8', 1) };
    case 'e':
      return { kind: 'error', text: bytes.toString('utf8', 1) };
    case 'n':
      return NOT_KEPT;
    default:
      throw new Error('Its result is damaged.');
  }
}
