import type { Pool, PoolClient } from 'pg';
import { Timeout, within } from '../../core/clock.js';
import { OverdueAnswers } from '../shared/overdue-answers.js';
import { connect, queryOn } from './connection.js';
import { codeOf } from './errors.js';
import { sidePool } from './side-pool.js';

// A commit waits for as long as a synchronous standby is away, or a disk stalls. Closing its
// connection leaves the server's process waiting, so each new try would add one until the server is
// full. Cancelling it ends the wait with a success that the standby has not confirmed.

/** No healthy commit takes this long. */
const STUCK_MS = 2000;
const LOOK_TIMEOUT_MS = 5000;
const TOO_MANY_CONNECTIONS = '53300';

/**
 * Behind PgBouncer a client does not know its server process, so any commit that is stuck counts.
 * Only the role that has logged in may see what its other sessions do.
 */
const STUCK_COMMIT = `SET LOCAL ROLE NONE;
SELECT 'yes' FROM pg_stat_activity
WHERE datname = current_database() AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'
  AND query ~* '^(COMMIT|CALL .*_(batch|single)")' AND query_start < clock_timestamp() - interval '${STUCK_MS} ms' LIMIT 1`;

/** False if the server is out of reach, or says that no commit is stuck. */
async function mayBeCommitting(pool: Pool): Promise<boolean> {
  // An idle connection may be dead too, so one serves only where a new one would exceed `max`.
  const usesIdle = pool.totalCount >= pool.options.max && pool.idleCount > 0;
  let client: PoolClient;
  try {
    client = await connect(usesIdle ? pool : sidePool(pool), LOOK_TIMEOUT_MS);
  } catch (error) {
    return codeOf(error) === TOO_MANY_CONNECTIONS;
  }
  try {
    return Boolean(await within(LOOK_TIMEOUT_MS, 'PostgreSQL', queryOn(client)(STUCK_COMMIT)));
  } catch (error) {
    // PgBouncer lets a query wait while all of its server connections are stuck.
    return error instanceof Timeout;
  } finally {
    client.release(true);
  }
}

const OVERDUE = new OverdueAnswers(mayBeCommitting);

/** Resolves when the connection can be closed: it has answered, it is dead, or the app shuts down. */
export function outwait(
  pool: Pool,
  answer: Promise<unknown>,
  isStopped: () => boolean,
): Promise<void> {
  return OVERDUE.outwait(pool, answer, Boolean, () => pool.ending || isStopped());
}

/** Like `outwait`, for a commit that may be too young to count as stuck. Tells whether it has ended. */
export async function outwaitCommit(
  pool: Pool,
  commit: Promise<unknown>,
  isStopped: () => boolean,
): Promise<boolean> {
  let hasEnded = false;
  const ended = commit.catch(() => undefined).then(() => (hasEnded = true));
  await within(STUCK_MS, 'PostgreSQL', ended).catch(() => outwait(pool, ended, isStopped));
  return hasEnded;
}

/** Rejects if the server answers `commit` with success only because its wait was cancelled. */
export async function confirmed<T>(client: PoolClient, commit: Promise<T>): Promise<T> {
  let wasCancelled = false;
  // The warning has no code of its own, and its text depends on the server's language.
  const onNotice = ({ routine }: { routine: string | undefined }): void => {
    wasCancelled ||= routine === 'SyncRepWaitForLSN';
  };
  client.on('notice', onNotice);
  try {
    const result = await commit;
    if (!wasCancelled) return result;
  } finally {
    client.off('notice', onNotice);
  }
  throw new Error(
    'The wait for the synchronous standby was cancelled, so a failover may undo this commit.',
  );
}
