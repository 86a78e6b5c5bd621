import { OverdueAnswers } from '../shared/overdue-answers.js';
import type { Pool } from './pool.js';
import { withSideSession } from './side-pool.js';

const LOOK_TIMEOUT_MS = 2000;

/** A user sees its own sessions there without any right. */
const BUSY_SESSIONS = `SELECT id FROM information_schema.processlist WHERE command IN ('Query', 'Execute') LIMIT ${2 ** 31}`;

/** Empty if the server is out of reach. */
async function busySessions(pool: Pool): Promise<number[]> {
  const look = withSideSession(pool, LOOK_TIMEOUT_MS, (side) => side.readText(BUSY_SESSIONS));
  return (await look.catch(() => [])).map(Number);
}

const OVERDUE = new OverdueAnswers(busySessions);

/** Resolves when the session has answered, is idle or out of reach, or the app shuts down. */
export function outwait(
  pool: Pool,
  sessionId: number,
  answer: Promise<unknown>,
  isStopped: () => boolean,
): Promise<void> {
  const isBusy = (sessions: number[]): boolean => sessions.includes(sessionId);
  return OVERDUE.outwait(pool, answer, isBusy, () => pool._closed || isStopped());
}
