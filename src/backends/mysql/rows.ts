import type { Head } from '../shared/record-rules.js';
import type { Session } from './session.js';
import { NOW } from './sql.js';

/** A record's label or result: the parts up to `lastPart`, and then `tail`. See parts.ts. */
export interface Content {
  /** Both are 0 without parts. */
  readonly chain: number;
  readonly lastPart: number;
  readonly tail: Buffer;
}

export interface Row extends Content {
  readonly id: string;
  readonly head: Head;
  /** When it was read. */
  readonly now: number;
}

/** A row's head and the server's time as one column of text, which no library converts. */
export const HEAD = `CONCAT_WS(',', id, fingerprint, owner, version, finished, claimed_at, ttl_ms, expires_at, lease_ends_at, chain, last_part, ${NOW})`;

/** The session's isolation level. MySQL runs only the first comment, and MariaDB only the second. */
const ISOLATION = '/*!80000 @@transaction_isolation */ /*M! @@tx_isolation */';

export function rowOf(headText: string, tail: Buffer): Row {
  const [id, fingerprint, owner, ...numbers] = headText.split(',') as [string, string, string];
  const at = (index: number): number => Number((numbers as string[])[index]);
  const head = {
    fingerprint,
    owner,
    version: at(0),
    finished: at(1) === 1,
    claimedAt: at(2),
    ttlMs: at(3),
    expiresAt: at(4),
    leaseEndsAt: at(5),
  };
  return { id, head, chain: at(6), lastPart: at(7), now: at(8), tail };
}

/** Reads what is committed, and waits for no lock. `from` is the statement from its table on. */
export async function readRows(session: Session, from: string): Promise<Row[]> {
  const sql = `SELECT ${HEAD}, tail, ${ISOLATION} = 'READ-UNCOMMITTED' AS dirty FROM ${from}`;
  let rows = await session.read(sql);
  if (String(rows[0]?.[2]) === '1') {
    // At the app's level, the read may have seen a result that will be rolled back.
    await session.write('SET TRANSACTION ISOLATION LEVEL READ COMMITTED');
    rows = await session.read(sql);
  }
  return rows.map(([head, tail]) => rowOf(String(head), tail!));
}
