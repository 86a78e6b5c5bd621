import { Readable } from 'node:stream';
import { StreamableFile } from '@nestjs/common';

/** Plays back bytes that are already in memory, also into a response whose client has gone. */
class Playback extends Readable {
  constructor(chunks: readonly Buffer[]) {
    super({ read: () => undefined });
    for (const chunk of chunks) this.push(chunk);
    this.push(null);
  }

  /** The frameworks destroy the source of a closed response, which would cut the reply short. */
  override destroy(error?: Error): this {
    return this.readableEnded ? super.destroy(error) : this;
  }
}

/** Reads a file before it is sent, so that a client who hangs up does not cut it short. */
export async function readAhead(file: StreamableFile, maxBytes: number): Promise<StreamableFile> {
  const source = file.getStream();
  if (!(Symbol.asyncIterator in source)) return file;
  const iterator = source[Symbol.asyncIterator]() as AsyncIterableIterator<Buffer | string>;
  const chunks: Buffer[] = [];
  let failure: { error: unknown } | undefined;
  let whole = false;
  try {
    for (let bytes = 0; bytes <= maxBytes && !whole;) {
      const next = await iterator.next();
      if (next.done) whole = true;
      else bytes += chunks[chunks.push(Buffer.from(next.value)) - 1]!.length;
    }
  } catch (error) {
    failure = { error };
  }

  // Too large or broken: it goes out as it would have, with the file's own error handling.
  async function* resume(): AsyncGenerator<Buffer | string> {
    yield* chunks;
    if (failure) throw failure.error;
    yield* iterator;
  }
  const stream = whole
    ? new Playback(chunks)
    : Readable.from(resume(), { objectMode: false }).once('close', () => source.destroy());
  return new StreamableFile(stream, file.options)
    .setErrorHandler(file.errorHandler)
    .setErrorLogger(file.errorLogger);
}
