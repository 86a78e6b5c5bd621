import { HttpException } from '@nestjs/common';
import { NOT_KEPT, type Encoded } from '../core/format/result.js';
import { decodeValue, encodeAndCopy } from '../core/format/stored-form.js';
import { isDefiniteError } from './exceptions.js';
import type { Ending } from './execution.js';

/** What cannot be stored is not kept: the work has run, so this must not throw. */
export function resultOf(
  kind: Encoded['kind'],
  value: unknown,
): (Encoded & { copy: () => unknown }) | typeof NOT_KEPT {
  try {
    const { text, copy } = encodeAndCopy(value);
    return { kind, text, copy };
  } catch {
    return NOT_KEPT;
  }
}

export function endingOfError(error: unknown): Ending {
  if (!isDefiniteError(error)) return { kind: 'failure' };
  const { errorCode } = error;
  const saved = {
    status: error.getStatus(),
    body: error.getResponse(),
    ...(errorCode && { errorCode }),
  };
  return { kind: 'result', result: resultOf('error', saved) };
}

export function savedError({ text }: Encoded): HttpException {
  const { status, body, ...options } = decodeValue(text) as { status: number; body: string };
  return new HttpException(body, status, options);
}
