import type { Claim } from '../../core/backend.js';
import { claimStatement, finishStatement, MAX_INLINE_BYTES, type Finish } from './documents.js';
import { isFromServer } from './errors.js';
import type { Call, Sender } from './sender.js';

/**
 * Only an upsert can claim in one round trip by the server's clock, but it takes the server several
 * times as long as an insert. So more claims than this read the clock first, and then insert.
 */
const MAX_UPSERTS = 16;

function isPlain({ operation, bytes, isUnusual }: Call, action: 'claim' | 'finish'): boolean {
  if (operation.action !== action || isUnusual || operation.transaction) return false;
  return bytes <= MAX_INLINE_BYTES && !(operation as Finish).restartTtl;
}

/** Picks out the calls that one command can carry out, without a look at their records. */
export function sortCalls(calls: Call[]): Record<'claims' | 'finishes' | 'others', Call[]> {
  const fresh = calls.filter((call) => isPlain(call, 'claim'));
  const claims = fresh.length <= MAX_UPSERTS ? fresh : [];
  const finishes = calls.filter((call) => isPlain(call, 'finish'));
  const others = calls.filter((call) => !claims.includes(call) && !isPlain(call, 'finish'));
  return { claims, finishes, others };
}

export async function claimPlainly(sender: Sender, calls: Call[]): Promise<void> {
  const statements = calls.map(({ operation }) => claimStatement(operation as Claim));
  const { upserted = [] } = await sender.update(calls, statements).catch((error: unknown) => {
    if (!isFromServer(error)) throw error;
    for (const call of calls) call.writeError = error;
    return { upserted: [] };
  });
  const granted = new Set(upserted.map(({ index }) => index));
  for (const [index, call] of calls.entries()) {
    if (granted.has(index)) call.resolve(undefined);
    else sender.again(call, false);
  }
}

export async function finishPlainly(sender: Sender, calls: Call[]): Promise<void> {
  const statement = finishStatement(calls.map(({ operation }) => operation as Finish));
  const updated = await sender.update(calls, [statement]).catch((error: unknown) => {
    if (!isFromServer(error)) throw error;
  });
  for (const call of calls) {
    // The server does not say which have counted. A second look finds those to be repeats.
    if (updated?.nModified === calls.length) call.resolve(true);
    else sender.again(call, false);
  }
}
