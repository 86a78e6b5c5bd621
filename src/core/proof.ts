import { randomUUID } from 'node:crypto';
import { FORMAT_VERSION, type IdempotencyBackend } from './backend.js';
import { sleep, Timeout, within } from './clock.js';
import { messageOf } from './events.js';
import { nameRecord } from './format/identity.js';
import { newOwnerToken } from './format/owner-token.js';

/** The first calls take longer than later ones: name lookup, TLS, loading a script. */
const MIN_WAIT_MS = 10_000;
/** A record that a crash leaves behind expires with its lease, so it is never listed. */
const LIFE_MS = 60_000;
/** One broken connection must not fail a deploy. */
const TRIES = 3;
const PAUSE_MS = 100;
const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));

/** Rejects, and names the part, unless the backend can take a record through its whole life. */
export async function proveBackend(
  backend: IdempotencyBackend,
  storeTimeoutMs: number,
): Promise<void> {
  for (let triesLeft = TRIES - 1; ; triesLeft--) {
    try {
      return await tryOneRecord(backend, Math.max(storeTimeoutMs, MIN_WAIT_MS));
    } catch (error) {
      if (triesLeft === 0 || (error as Error).cause instanceof Timeout) throw error;
      await sleep(PAUSE_MS);
    }
  }
}

async function tryOneRecord(backend: IdempotencyBackend, waitMs: number): Promise<void> {
  async function prove(what: string, isRight: () => Promise<unknown>): Promise<void> {
    try {
      if (!(await within(waitMs, 'The backend', isRight())))
        throw new Error('Its answer was wrong.');
    } catch (cause) {
      throw new Error(
        `IdempotencyModule could not ${what} a test record: ${messageOf(cause).replace(/\.$/, '')}. The backend needs a connection to the primary server, with the right to write.`,
        { cause },
      );
    }
  }

  const subject = { operation: '', scope: 'start-up', key: randomUUID(), route: '' };
  const { id, label } = nameRecord({ kind: 'service', ...subject });
  const [first, owner] = [newOwnerToken('rejected'), newOwnerToken('rejected')];
  const times = { leaseMs: LIFE_MS, ttlMs: LIFE_MS, keepMs: LIFE_MS };
  const claim = { id, version: FORMAT_VERSION, fingerprint: id, owner: first, label, ...times };
  await prove('claim', async () => !(await backend.claim(claim)));
  await prove('add to', () => backend.append(id, first, owner, LIFE_MS, '\n'));
  await prove('save', () => backend.finish(id, owner, EVERY_BYTE));
  await prove('read back', async () => (await backend.read(id))?.result?.equals(EVERY_BYTE));
  await prove('delete', () => backend.resolve(id, { owner, finished: true }));
}
