import { HttpException } from '@nestjs/common';
import { FAILURE, type Answer } from '../core/ending.js';
import { NOT_KEPT, type Encoded, type NotKept } from '../core/format/result.js';
import {
  decodeValue,
  encodeAndCopy,
  type Encoding,
  type Hides,
} from '../core/format/stored-form.js';
import { kindOfError } from './refusals.js';

type Saved = (Encoded & Encoding) | NotKept;

/** What cannot be stored is not kept: the work has run, so this must not throw. */
export function resultOf(kind: Encoded['kind'], value: unknown, hides?: Hides): Saved {
  try {
    const { text, copy } = encodeAndCopy(value, hides);
    return { kind, text, copy };
  } catch {
    return NOT_KEPT;
  }
}

export function answerOfError(error: unknown): Answer {
  if (kindOfError(error) !== 'decline') return FAILURE;
  const decline = error as HttpException;
  const code = decline.errorCode && { errorCode: decline.errorCode };
  const saved = { status: decline.getStatus(), body: decline.getResponse(), ...code };
  return { kind: 'rejection', result: resultOf('error', saved) };
}

export function savedError({ text }: Encoded): HttpException {
  const { status, body, ...options } = decodeValue(text) as { status: number; body: string };
  return new HttpException(body, status, options);
}
