import { HttpException } from '@nestjs/common';
import { isObservable, lastValueFrom } from 'rxjs';
import { resultOf, type Result } from '../core/format/result.js';
import { decodeValue, encodeValue, type Hides } from '../core/format/stored-form.js';
import type { Framework } from '../core/framework.js';
import { exceptionFor, kindOfError } from './refusals.js';

/** Stored format: a 4xx that a service call, a step or a `@Resumable()` method has thrown. */
export function savedFormOf(decline: HttpException): Result {
  const code = decline.errorCode && { errorCode: decline.errorCode };
  return resultOf('error', { status: decline.getStatus(), body: decline.getResponse(), ...code });
}

export function errorFrom(text: string): HttpException {
  const { status, body, ...options } = decodeValue(text) as { status: number; body: string };
  return new HttpException(body, status, options);
}

function declineOf(error: unknown): ReturnType<Framework['declineOf']> {
  if (kindOfError(error) !== 'decline') return undefined;
  const decline = error as HttpException;
  const [status, saved] = [decline.getStatus(), savedFormOf(decline)];
  // A body that is not plain data must not turn a clear "no" into a doubt.
  return {
    status,
    text: 'text' in saved ? saved.text : encodeValue({ status, body: decline.message }),
  };
}

export async function lastOf(returned: unknown): Promise<unknown> {
  const value = await returned;
  return isObservable(value) ? lastValueFrom(value, { defaultValue: undefined }) : value;
}

export function nestFramework(hides: Hides | undefined): Framework {
  return { hides, declineOf, errorFrom, exceptionFor, lastOf };
}
