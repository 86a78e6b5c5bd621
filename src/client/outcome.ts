import type { IntentRecord } from './record.js';

interface Sent {
  readonly key: string;
  /** The request that the intent began with. */
  readonly request: { readonly method: string; readonly url: string; readonly body: unknown };
}

/** The request had its effect. `body` is undefined after a 410, or if the reply had none. */
export interface Done<Reply> extends Sent {
  readonly state: 'done';
  readonly status: number;
  readonly body: Reply | undefined;
}

/** The server said no for good. The next `send()` starts anew, with a new key. */
export interface Refused extends Sent {
  readonly state: 'refused';
  readonly status: number;
  readonly body: unknown;
}

export type PendingReason =
  'waiting' | 'unconfirmed' | 'expired' | 'other-request' | 'other-user' | 'storage' | 'cleared';

/** The request may have had its effect, or may yet. Never show this as a failure. */
export interface Pending extends Sent {
  readonly state: 'pending';
  readonly reason: PendingReason;
  /** Of the last reply, if there was one. */
  readonly status?: number;
  /** Of the last reply, if it was a refusal such as `IDEMPOTENCY_IN_PROGRESS`. */
  readonly code?: string;
  readonly retryAfterMs?: number;
  /** What `fetch`, `headers` or the storage threw. */
  readonly error?: unknown;
}

export type Outcome<Reply> = Done<Reply> | Refused | Pending;

export type PendingDetails = Omit<Pending, keyof Sent | 'state'>;

function parseBody(text: string | undefined): unknown {
  try {
    return text ? JSON.parse(text) : undefined;
  } catch {
    return text;
  }
}

export function outcomeOf<Reply>(
  { key, request, answer }: IntentRecord,
  details: PendingDetails = { reason: 'waiting' },
): Outcome<Reply> {
  const sent = { key, request: { ...request, body: parseBody(request.body) } };
  if (!answer) return { state: 'pending', ...sent, ...details };
  const { state, status, text } = answer;
  return { state, ...sent, status, body: parseBody(text) as Reply };
}
