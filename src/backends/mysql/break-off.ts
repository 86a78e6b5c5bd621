import type { MysqlCarrier } from './carrier.js';
import { cut, type Connection } from './pool.js';
import type { Session } from './session.js';
import { withSideSession } from './side-pool.js';
import { outwait } from './slow-commits.js';
import type { XaTransaction } from './xa-transaction.js';

interface Target {
  readonly xa: XaTransaction;
  /** Absent if the connection under the transaction is out of reach. */
  readonly client: Connection | undefined;
  /** Settles when the transaction's last statement has an answer. */
  readonly ended: Promise<void>;
}

/**
 * The id of the transaction's session, or 0. It is found by its lock, since after a restart or a
 * failover its old id may be somebody else's.
 */
async function sessionOf(side: Session, xa: XaTransaction): Promise<number> {
  return Number(await side.readText(`SELECT IFNULL(IS_USED_LOCK(${xa.name}), 0) LIMIT 1`));
}

/** Ends a transaction that may be in the middle of a query. Never rejects. */
export async function breakOff(
  carrier: MysqlCarrier,
  { xa, client, ended }: Target,
  timeoutMs: number,
): Promise<void> {
  const { pool } = carrier;
  xa.isOver = true;
  if (xa.isCommitting) {
    const id = await withSideSession(pool, timeoutMs, (side) => sessionOf(side, xa)).catch(() => 0);
    if (id) await outwait(pool, id, ended, () => carrier.stopped);
    if (xa.isClean) return;
  }
  if (client) cut(client);
  try {
    // A session keeps its locks until its query ends, and only then sees that the client has gone.
    await withSideSession(pool, timeoutMs, async (side) => {
      const id = await sessionOf(side, xa);
      if (id) await side.write(`KILL CONNECTION ${id}`);
    });
  } catch {
    // The transaction still cannot commit, and the server ends it once its query has ended.
  }
}
