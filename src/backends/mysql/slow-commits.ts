import { sleep } from '../../core/clock.js';
import type { Pool } from './pool.js';
import { withSideSession } from './side-pool.js';

const LOOK_TIMEOUT_MS = 2000;
const LOOK_PAUSE_MS = 1000;
const POLL_MS = 100;

/** A user sees its own sessions there without any right. */
const BUSY_SESSIONS = `SELECT id FROM information_schema.processlist WHERE command IN ('Query', 'Execute') LIMIT ${2 ** 31}`;

/** All who wait on one pool share a look. */
const LOOKS = new WeakMap<Pool, Promise<number[]>>();

function busySessions(pool: Pool): Promise<number[]> {
  if (!LOOKS.has(pool)) {
    const look = withSideSession(pool, LOOK_TIMEOUT_MS, (side) => side.readText(BUSY_SESSIONS));
    const ids = look.then((rows) => rows.map(Number)).catch(() => []);
    LOOKS.set(pool, ids);
    void ids.then(() => LOOKS.delete(pool));
  }
  return LOOKS.get(pool)!;
}

/**
 * Waits for an overdue answer while the server is working on it, as when a commit waits for a
 * replica. A closed connection would stay on the server, and each new one would get stuck beside
 * it. Resolves when the session has answered, is idle or out of reach, or the app shuts down.
 */
export async function outwait(
  pool: Pool,
  sessionId: number,
  answer: Promise<unknown>,
  isStopped: () => boolean,
): Promise<void> {
  let isOver = false;
  const goesOn = (): boolean => !isOver && !pool._closed && !isStopped();
  const whileBusy = async (): Promise<void> => {
    while (goesOn() && (await busySessions(pool)).includes(sessionId)) {
      for (let ms = 0; ms < LOOK_PAUSE_MS && goesOn(); ms += POLL_MS) await sleep(POLL_MS);
    }
  };
  await Promise.race([answer.catch(() => undefined), whileBusy()]);
  isOver = true;
}
