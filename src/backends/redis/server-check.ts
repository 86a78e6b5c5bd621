import { clock, sleep, Timeout, within } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import type { Connection, MasterInfo } from './connection.js';

/** The first connection takes longer than a call: name lookup, TLS, finding the masters. */
const MIN_WAIT_MS = 5000;
const RETRY_MS = 100;

function fieldOf(info: string, name: string): string | undefined {
  return new RegExp(`^${name}:(\\S+)`, 'm').exec(info)?.[1];
}

function checkVersion({ info }: MasterInfo): void {
  const version = fieldOf(info, 'redis_version') ?? '';
  if (Number.parseInt(version) < 7) {
    throw new Error(`RedisBackend needs Redis 7 or later, or Valkey. Upgrade Redis ${version}.`);
  }
}

function risksOf({ address, info }: MasterInfo): string[] {
  const server = address ? `The master at ${address}` : 'The server';
  const policy = fieldOf(info, 'maxmemory_policy') ?? 'not reported';
  const risks: string[] = [];
  if (policy !== 'noeviction') {
    risks.push(
      `${server} may evict live records: its maxmemory-policy is ${policy}. Set it to noeviction.`,
    );
  }
  if (fieldOf(info, 'aof_enabled') !== '1' && !Number(fieldOf(info, 'connected_slaves'))) {
    risks.push(
      `${server} forgets records when it restarts: it has neither AOF nor a replica. Set appendonly to yes, or add a replica.`,
    );
  }
  return risks;
}

/** Asks more than once, because a client without an offline queue fails while it connects. */
async function describeMasters(connection: Connection, waitMs: number): Promise<MasterInfo[]> {
  const giveUpAt = clock.now() + waitMs;
  let failure: unknown;
  for (let leftMs = waitMs; leftMs > 0; leftMs = Math.ceil(giveUpAt - clock.now())) {
    try {
      return await within(leftMs, 'Redis', connection.describeMasters());
    } catch (error) {
      // The client's own error says more than the timeout of a later try.
      if (!failure || !(error instanceof Timeout)) failure = error;
      await sleep(RETRY_MS);
    }
  }
  throw failure;
}

/** Throws for a server that cannot work. Otherwise describes how it may lose records, if it may. */
export async function checkServer(
  connection: Connection,
  storeTimeoutMs: number,
): Promise<string | undefined> {
  let masters: MasterInfo[];
  try {
    masters = await describeMasters(connection, Math.max(storeTimeoutMs, MIN_WAIT_MS));
  } catch (error) {
    return `INFO failed (${messageOf(error)}), so nothing shows that Redis keeps its records. Connect the client before the app starts, and allow it INFO.`;
  }
  masters.forEach(checkVersion);
  return masters.flatMap(risksOf).join(' ') || undefined;
}
