import type { Swept } from '../shared/operations.js';
import { deleteParts } from './parts.js';
import type { Session } from './session.js';
import { deleteByKey, idIn, NOW } from './sql.js';
import type { Tables } from './tables.js';

/** Few, because each chain of parts may hold megabytes, and takes a statement of its own. */
const CHAINS_AT_ONCE = 20;

const EXPIRED = `expires_at <= ${NOW} AND (finished = 1 OR lease_ends_at <= ${NOW})`;

/** Finds rows without a lock, and deletes them by key: a range would lock gaps against new claims. */
async function sweepRecords(
  session: Session,
  tables: Tables,
  fromMs: number,
  limit: number,
): Promise<Swept> {
  const oldest = (finished: number): string =>
    `(SELECT id, expires_at FROM ${tables.records} FORCE INDEX (by_expiry)
    WHERE finished = ${finished} AND expires_at >= ${fromMs} AND ${EXPIRED} ORDER BY expires_at LIMIT ${limit})`;
  const found = await session.readText(
    `${oldest(0)} UNION ALL ${oldest(1)} ORDER BY expires_at LIMIT ${limit}`,
  );
  const among = (rows: string[][]): string =>
    `${idIn(rows.map(([id]) => ({ id: id! })))} AND ${EXPIRED}`;
  if (found.length === 0) return { deleted: 0, reachedMs: fromMs };
  const free = await session.readText(
    `SELECT id FROM ${tables.records} FORCE INDEX (PRIMARY) WHERE ${among(found)} LIMIT ${limit} FOR UPDATE SKIP LOCKED`,
  );
  if (free.length === 0) return { deleted: 0, reachedMs: fromMs };
  await session.write(deleteByKey(tables.records, among(free)));
  // Rows that another replica took count too, or both would stop with work left.
  return { deleted: found.length, reachedMs: Number(found.at(-1)![1]) };
}

/** Deletes parts whose record is gone, and tells whether more may be left. */
async function sweepParts(session: Session, tables: Tables): Promise<boolean> {
  const orphans = await session.readText(
    `SELECT DISTINCT id, chain FROM ${tables.parts} AS part WHERE check_at <= ${NOW} AND NOT EXISTS (
      SELECT 1 FROM ${tables.records} WHERE id = part.id AND claimed_at = part.claimed_at)
    LIMIT ${CHAINS_AT_ONCE}`,
  );
  for (const [id, chain] of orphans) await session.write(deleteParts(tables, id!, Number(chain)));
  return orphans.length === CHAINS_AT_ONCE;
}

export async function sweep(
  session: Session,
  tables: Tables,
  fromMs: number,
  limit: number,
): Promise<Swept> {
  const swept = await sweepRecords(session, tables, fromMs, limit);
  // A full batch makes the clean-up go on.
  return (await sweepParts(session, tables)) ? { ...swept, deleted: limit } : swept;
}
