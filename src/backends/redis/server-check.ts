import { clock, sleep, Timeout, within } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import type { Connection } from './connection.js';
import { fieldOf } from './info.js';
import { checkWrites, IS_REPLICA } from './write-check.js';

/** The first connection takes longer than a call: name lookup, TLS, finding the masters. */
const MIN_WAIT_MS = 5000;
const RETRY_MS = 100;

type MasterInfo = { readonly address: string | undefined; readonly info: string };

async function describeMasters(connection: Connection): Promise<MasterInfo[]> {
  const masters = await connection.masters();
  return Promise.all(masters.map(async (it) => ({ address: it.address, info: await it.info() })));
}

/** Throws for a server that is too old, or is a replica. */
function risksOf({ address, info }: MasterInfo): string[] {
  const field = (name: string): string | undefined => fieldOf(info, name);
  const version = field('redis_version') ?? '';
  if (Number.parseInt(version) < 7) {
    throw new Error(`RedisBackend needs Redis 7 or later, or Valkey. Upgrade Redis ${version}.`);
  }
  const server = address ? `The master at ${address}` : 'The server';
  // A replica that is set to take writes would pass every other check.
  if (field('role') === 'slave') throw new Error(`RedisBackend: ${server} ${IS_REPLICA}`);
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

async function checkSettings(connection: Connection, waitMs: number): Promise<string | undefined> {
  const giveUpAt = clock.now() + waitMs;
  let failure: unknown;
  // Asks more than once, because a client without an offline queue fails while it connects.
  for (let leftMs = waitMs; leftMs > 0; leftMs = Math.ceil(giveUpAt - clock.now())) {
    const masters = await within(leftMs, 'Redis', describeMasters(connection)).catch((error) => {
      // The client's own error says more than the timeout of a later try.
      if (!failure || !(error instanceof Timeout)) failure = error;
    });
    if (masters) return masters.flatMap(risksOf).join(' ') || undefined;
    await sleep(RETRY_MS);
  }
  return `INFO failed (${messageOf(failure)}), so nothing shows that Redis keeps its records. Connect the client before the app starts, and allow it INFO.`;
}

/** Throws for a server that cannot work. Otherwise describes how it may lose records, if it may. */
export async function checkServer(
  connection: Connection,
  prefixes: string[],
  storeTimeoutMs: number,
): Promise<string | undefined> {
  const risk = await checkSettings(connection, Math.max(storeTimeoutMs, MIN_WAIT_MS));
  const writes = within(storeTimeoutMs, 'Redis', checkWrites(connection, prefixes));
  const seesReplicas = await writes.catch((error: unknown) => {
    // Silence shows no refusal. The calls that meet it will tell.
    if (error instanceof Timeout) return true;
    throw error;
  });
  if (risk || seesReplicas) return risk;
  return 'The server refuses INFO in scripts, so a claim cannot wait for replicas. Allow it.';
}
