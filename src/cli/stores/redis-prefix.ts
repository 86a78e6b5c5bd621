import { clock, within } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import { Failure } from '../failure.js';
import type { Client, Send } from './redis-clients.js';

/** A record or an index, under any prefix. */
const OUR_KEY = /^(.*)\{\w\w\}(?:[\w-]{43}|unfinished)$/s;
const KEY_PATTERN = '*{??}*';
/** A keyspace of many millions is only sampled. */
const MAX_SCAN_MS = 2000;
const MAX_NAMED = 5;

interface Findings {
  readonly others: Set<string>;
  isInUse: boolean;
  isComplete: boolean;
}

async function scan(send: Send, prefix: string, findings: Findings): Promise<void> {
  const giveUpAt = clock.now() + MAX_SCAN_MS;
  let cursor = '0';
  do {
    const page = await send('SCAN', cursor, 'MATCH', KEY_PATTERN, 'COUNT', '1000');
    const [next, keys] = page as [string, string[]];
    for (const key of keys) {
      const other = OUR_KEY.exec(key)?.[1];
      // Any key that the app's backend has made shows that the prefix is right.
      if (other === prefix || (other === undefined && key.startsWith(`${prefix}{`))) {
        findings.isInUse = true;
      } else if (other !== undefined && findings.others.size < MAX_NAMED)
        findings.others.add(other);
    }
    cursor = next;
  } while (cursor !== '0' && !findings.isInUse && clock.now() < giveUpAt);
  findings.isComplete &&= cursor === '0';
}

/** Any prefix is valid to Redis, so only the keys that it holds can tell a wrong one. */
export async function checkPrefix(
  client: Client,
  prefix: string,
  timeoutMs: number,
): Promise<string | undefined> {
  const findings: Findings = { others: new Set(), isInUse: false, isComplete: true };
  const scans = (await client.masters()).map((send) => scan(send, prefix, findings));
  try {
    await within(MAX_SCAN_MS + timeoutMs, 'Redis', Promise.all(scans));
  } catch (error) {
    if (!/^(NOPERM|ERR unknown command)/.test(messageOf(error))) throw error;
    return `This user may not SCAN, so nothing shows that '${prefix}' is the app's prefix.`;
  }
  const { others, isInUse, isComplete } = findings;
  if (isInUse) return undefined;
  const searched = isComplete ? 'This database' : 'A sample of this database';
  const finding = `${searched} has no record under the prefix '${prefix}', not even a finished one.`;
  if (others.size === 0) {
    return `${finding} If the app has had calls, check the host and the database's number in the URL.`;
  }
  const choices = Array.from(others, (other) => `--prefix '${other}'`).join(' or ');
  const message = `${finding} It has records elsewhere: try ${choices}.`;
  if (isComplete) throw new Failure('failed', message);
  return message;
}
