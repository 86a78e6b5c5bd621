import { setTimeout as sleep } from 'node:timers/promises';
import type { BackendContext } from '../../core/backend.js';
import type { Connection, MasterInfo } from './connection.js';

/** The first connection takes longer than a call: name lookup, TLS, finding the masters. */
const MIN_WAIT_MS = 5000;
const RETRY_MS = 100;

function risksOf({ address, info }: MasterInfo): string[] {
  const field = (name: string): string | undefined =>
    new RegExp(`^${name}:(\\S+)`, 'm').exec(info)?.[1];
  const server = address ? `The master at ${address}` : 'The server';
  const policy = field('maxmemory_policy') ?? 'not reported';
  const risks: string[] = [];
  if (policy !== 'noeviction') {
    risks.push(
      `${server} may evict live records: its maxmemory-policy is ${policy}. Set it to noeviction.`,
    );
  }
  if (field('aof_enabled') !== '1' && !Number(field('connected_slaves'))) {
    risks.push(
      `${server} forgets records when it restarts: it has neither AOF nor a replica. Set appendonly to yes, or add a replica.`,
    );
  }
  return risks;
}

/** Asks more than once, because a client without an offline queue fails while it connects. */
async function describeMasters(connection: Connection, waitMs: number): Promise<MasterInfo[]> {
  const done = new AbortController();
  const timeUp = sleep(waitMs, undefined, { signal: done.signal });
  const giveUpAt = performance.now() + waitMs;
  let failure: unknown = new Error(`No answer came in ${waitMs} ms`);
  try {
    do {
      const asked = connection.describeMasters().catch((error: unknown) => void (failure = error));
      const masters = await Promise.race([asked, timeUp]);
      if (masters) return masters;
      await sleep(RETRY_MS);
    } while (performance.now() < giveUpAt);
    throw failure;
  } finally {
    done.abort();
  }
}

/** Throws in production, and warns elsewhere, unless every master is set to keep its records. */
export async function checkDurability(
  connection: Connection,
  context: BackendContext,
): Promise<void> {
  const risks = await describeMasters(connection, Math.max(context.storeTimeoutMs, MIN_WAIT_MS))
    .then((masters) => masters.flatMap(risksOf))
    .catch((error: Error) => [
      `INFO failed (${error.message}), so nothing shows that Redis keeps its records. Connect the client before the app starts, and allow it INFO.`,
    ]);
  if (risks.length === 0) return;
  const message = `RedisBackend: ${risks.join(' ')} A lost record lets the work run twice. To take that risk, pass acceptDataLoss: true.`;
  if (context.production) throw new Error(message);
  context.warn(`${message} With NODE_ENV=production, this stops the start-up.`);
}
