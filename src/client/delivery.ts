import { IntentError } from './error.js';
import { currentUser, type Settings } from './options.js';
import { outcomeOf, type Outcome, type PendingDetails } from './outcome.js';
import type { Progress } from './progress.js';
import { readReply } from './reply.js';
import { pause, withTimeout } from './timers.js';

const FIRST_PAUSE_MS = 300;
const LONGEST_PAUSE_MS = 10_000;

/** Sends the request once. What it resolves to counts only if the intent is still pending. */
async function sendOnce(progress: Progress, settings: Settings): Promise<PendingDetails> {
  const { timeoutMs, signal, maxAgeMs, fetch = globalThis.fetch } = settings;
  const { key, startedAt, request } = progress.record;
  // A clock that was set back must not make an old intent young.
  if (Math.abs(Date.now() - startedAt) > maxAgeMs) return { reason: 'expired' };

  const given = await withTimeout(timeoutMs, signal, async () => settings.headers?.());
  const headers = new Headers(given);
  headers.set('Idempotency-Key', key);
  if (request.body && !headers.has('Content-Type')) headers.set('Content-Type', 'application/json');
  if (!(await progress.countSend())) return { reason: 'cleared' };
  // Checked last, because the browser adds the cookies of whoever is signed in when fetch is called.
  if ((await currentUser(settings)) !== progress.user) {
    await progress.discountSend();
    return { reason: 'other-user' };
  }

  const { url, method, body } = request;
  const { verdict, answer, details } = await withTimeout(timeoutMs, signal, async (signal) =>
    readReply(await fetch(url, { method, body, headers, signal, redirect: 'manual' })),
  );
  if (verdict === 'final') await progress.finish(answer);
  if (verdict === 'rejected') await progress.discountSend(answer);
  return { reason: verdict === 'later' ? 'waiting' : 'unconfirmed', ...details };
}

function detailsOfFailure(error: unknown): PendingDetails {
  return { reason: error instanceof IntentError ? 'storage' : 'waiting', error };
}

/** Sends until there is a final answer, or a reason to stop. */
export async function deliver<Reply>(
  progress: Progress,
  settings: Settings,
): Promise<Outcome<Reply>> {
  const { signal, waitMs, onRetry } = settings;
  const deadline = Date.now() + waitMs;
  let outcome = outcomeOf<Reply>(progress.record);
  for (let tries = 0; outcome.state === 'pending' && !signal?.aborted; tries++) {
    const before = outcome.reason;
    const details = await sendOnce(progress, settings).catch(detailsOfFailure);
    outcome = outcomeOf(progress.record, details);
    if (outcome.state !== 'pending') break;

    const { reason, retryAfterMs = 0, status } = details;
    // One more send tells a handler's 402, which is then replayed, from a guard's 401.
    const mayChange = reason === 'waiting' || (reason === 'unconfirmed' && before !== reason);
    const backoffMs = Math.min(FIRST_PAUSE_MS * 2 ** tries, LONGEST_PAUSE_MS);
    // At random, so that the clients of a server that was down do not all come back at once.
    const pauseMs = Math.max(retryAfterMs, backoffMs * (1 - Math.random() / 4));
    if (!mayChange || signal?.aborted || Date.now() + pauseMs > deadline) break;
    onRetry?.(outcome);
    await pause(pauseMs, signal, status === undefined);
  }
  return outcome;
}
