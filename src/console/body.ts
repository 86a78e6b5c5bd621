import type { Readable } from 'node:stream';

const MAX_BYTES = 4 * 1024 * 1024;

async function readAll(stream: Readable): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  // Read to its end, or the sender would see a broken connection in place of the reason.
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size <= MAX_BYTES) chunks.push(chunk);
  }
  if (size > MAX_BYTES) throw new TypeError('The request is larger than 4 MiB.');
  return Buffer.concat(chunks);
}

/** A request's JSON, whether the app has parsed it, kept it as bytes or text, or not read it. */
export async function jsonOf(stream: Readable, parsed: unknown): Promise<unknown> {
  const isUnread = stream.readable && Object.keys(Object(parsed) as object).length === 0;
  const body = isUnread ? await readAll(stream) : parsed;
  if (typeof body !== 'string' && !Buffer.isBuffer(body)) return body;
  try {
    return JSON.parse(body.toString());
  } catch {
    throw new TypeError('The request is not valid JSON.');
  }
}
