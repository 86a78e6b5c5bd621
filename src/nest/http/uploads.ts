import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { IdempotencyPayloadUnsupportedException } from '../exceptions.js';
import type { HttpRequest } from './platforms.js';

/** A file as Nest's upload interceptors leave it on the request. */
interface UploadedFile {
  readonly fieldname: string;
  readonly originalname: string;
  readonly mimetype: string;
  readonly buffer?: Buffer;
  readonly path?: string;
}

/** A part as `@fastify/multipart` puts it into the body with `attachFieldsToBody: true`. */
interface AttachedPart {
  readonly type?: unknown;
  readonly fields?: unknown;
  readonly value?: unknown;
  readonly filename: string;
  readonly mimetype: string;
  toBuffer(): Promise<Buffer>;
}

function filesOf({ file, files }: HttpRequest): UploadedFile[] {
  // On Fastify these names are functions until an interceptor has read the upload.
  const groups = [file, typeof files === 'object' && files !== null && Object.values(files)];
  const found = groups.flat(2).filter((each) => typeof each === 'object' && each !== null);
  return (found as UploadedFile[]).sort(
    (one, other) =>
      Number(one.fieldname > other.fieldname) - Number(one.fieldname < other.fieldname),
  );
}

async function contentDigest({ buffer, path }: Partial<UploadedFile>): Promise<string> {
  const hash = createHash('sha256');
  if (buffer) hash.update(buffer);
  else if (path) await pipeline(createReadStream(path), hash);
  else {
    throw new IdempotencyPayloadUnsupportedException(
      'The upload is kept neither in memory nor on disk, so a retry cannot be compared with it. The route needs a payload option.',
      { statusCode: 415 },
    );
  }
  return hash.digest('base64url');
}

async function fieldOf(value: unknown): Promise<unknown> {
  if (Array.isArray(value)) return Promise.all(value.map(fieldOf));
  const part = value as AttachedPart | null;
  if (typeof part?.toBuffer === 'function') {
    return [part.filename, part.mimetype, await contentDigest({ buffer: await part.toBuffer() })];
  }
  // A real part points back at the body, which a field sent by the client cannot.
  const isPart =
    part?.type === 'field' &&
    Object.values(part.fields ?? {})
      .flat()
      .includes(part);
  return isPart ? part.value : value;
}

/** The fields and files of a multipart request, without its boundary or the server's file names. */
export async function formOf(request: HttpRequest): Promise<{ fields: unknown; files: unknown[] }> {
  const { body } = request;
  const files: unknown[] = [];
  for (const file of filesOf(request)) {
    files.push([file.fieldname, file.originalname, file.mimetype, await contentDigest(file)]);
  }
  if (typeof body !== 'object' || body === null || ArrayBuffer.isView(body))
    return { fields: body, files };
  const entries: [string, unknown][] = [];
  for (const [name, value] of Object.entries(body)) entries.push([name, await fieldOf(value)]);
  return { fields: Object.fromEntries(entries), files };
}
