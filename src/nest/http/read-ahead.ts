import { Readable } from 'node:stream';
import { types } from 'node:util';
import { StreamableFile } from '@nestjs/common';

/** Plays back bytes that are already in memory, also into a response whose client has gone. */
class Playback extends Readable {
  constructor(chunks: readonly unknown[]) {
    super({ read: () => undefined });
    for (const chunk of chunks) this.push(chunk);
    this.push(null);
  }

  /** The frameworks destroy the source of a closed response, which would cut the reply short. */
  override destroy(error?: Error): this {
    return this.readableEnded ? super.destroy(error) : this;
  }
}

interface Taken {
  /** Set if the source came to its end. */
  readonly all: unknown[] | undefined;
  /** Yields what the source would have, and fails where it did. */
  readonly again: AsyncGenerator;
}

async function take(source: AsyncIterable<unknown>, maxBytes: number): Promise<Taken> {
  const iterator = source[Symbol.asyncIterator]() as AsyncIterableIterator<unknown>;
  const items: unknown[] = [];
  let failure: { error: unknown } | undefined;
  let whole = false;
  try {
    for (let bytes = 0; bytes <= maxBytes;) {
      const { done = false, value } = await iterator.next();
      if ((whole = done)) break;
      // A copy, because the source may reuse its buffer.
      items.push(types.isUint8Array(value) ? Buffer.from(value) : value);
      const isChunk = typeof value === 'string' || types.isUint8Array(value);
      bytes += Buffer.byteLength(isChunk ? value : (JSON.stringify(value) ?? '')) || 1;
    }
  } catch (error) {
    failure = { error };
  }

  async function* again(): AsyncGenerator {
    yield* items;
    if (failure) throw failure.error;
    yield* iterator;
  }
  return { all: whole ? items : undefined, again: again() };
}

async function readFile(file: StreamableFile, maxBytes: number): Promise<StreamableFile> {
  const source = file.getStream();
  const { all, again } = await take(source, maxBytes);
  // Too large or broken: it goes out as it would have, with the file's own error handling.
  const stream = all
    ? new Playback(all)
    : Readable.from(again, { objectMode: false }).once('close', () => source.destroy());
  return new StreamableFile(stream, file.options)
    .setErrorHandler(file.errorHandler)
    .setErrorLogger(file.errorLogger);
}

/**
 * Reads a file or runs a generator before it is sent, so that a client who hangs up does not cut
 * the work short. `undefined` for any other value.
 */
export function readAhead(value: unknown, maxBytes: number): Promise<unknown> | undefined {
  if (value instanceof StreamableFile) {
    return Symbol.asyncIterator in value.getStream() ? readFile(value, maxBytes) : undefined;
  }
  if (!(Symbol.asyncIterator in Object(value)) || !types.isGeneratorObject(value)) return undefined;
  return take(value as unknown as AsyncGenerator, maxBytes).then(({ again }) => again);
}
