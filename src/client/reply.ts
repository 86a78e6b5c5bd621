import type { FinalAnswer } from './record.js';

/** What one reply says of the intent. */
export interface Reading {
  /**
   * - `final`: the key's one answer, whatever was sent before.
   * - `rejected`: this send had no effect. An earlier one may have had.
   * - `unclear`: says nothing, and waiting will not change that.
   * - `later`: says nothing yet.
   */
  readonly verdict: 'final' | 'rejected' | 'unclear' | 'later';
  readonly answer: FinalAnswer;
  readonly details: { status: number; code?: string; retryAfterMs?: number };
}

/** Work in steps may have had an effect before any of these. */
const TRY_AGAIN = [408, 409, 425, 429];
const TRY_AGAIN_CODE = /_(IN_PROGRESS|OUTCOME_UNKNOWN|STORE_UNAVAILABLE|RECORD_UNREADABLE)$/;

function retryAfterMsOf(headers: Headers): number | undefined {
  const value = headers.get('Retry-After')?.trim() ?? '';
  // The server's own clock, where it can be read: the device's may be wrong.
  const now = Date.parse(headers.get('Date') ?? '') || Date.now();
  const ms = /^[\d.]+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - now;
  return ms > 0 ? ms : undefined;
}

function verdictOf(response: Response, code = ''): Reading['verdict'] {
  const { ok, status, redirected, headers } = response;
  // A sign-in page at the end of a redirect answers 200 too.
  if (redirected) return 'unclear';
  if (headers.has('Idempotent-Replayed')) return 'final';
  // The code counts before the status, which an app's filter may have changed, even to 200.
  if (TRY_AGAIN_CODE.test(code) || status >= 500 || TRY_AGAIN.includes(status)) return 'later';
  if (code.endsWith('_MISMATCH')) return 'unclear';
  if (ok) return 'final';
  // A filter may have dropped the code from a 410 that stands for work that was done.
  return status < 400 || status === 410 ? 'unclear' : 'rejected';
}

export async function readReply(response: Response): Promise<Reading> {
  const { status, headers } = response;
  const text = await response.text();
  // Found in the text, since an app's filter may wrap the refusal in an envelope of its own.
  const code = /"(IDEMPOTENCY_[A-Z_]+)"/.exec(text)?.[1];
  const details = { status, code, retryAfterMs: retryAfterMsOf(headers) };
  if (status === 410 && code === 'IDEMPOTENCY_RESPONSE_NOT_KEPT') {
    return { verdict: 'final', answer: { state: 'done', status, text: '' }, details };
  }
  const state = status < 400 ? 'done' : 'refused';
  return { verdict: verdictOf(response, code), answer: { state, status, text }, details };
}
