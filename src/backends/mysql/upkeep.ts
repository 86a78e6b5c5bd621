import type { LapsedPage, UnfinishedRecord } from '../../core/backend.js';
import { cursorAfter } from '../shared/cursor.js';
import type { ListPlace, Swept } from '../shared/operations.js';
import { FULL_PAGE_BYTES, PageBuilder } from '../shared/page-size.js';
import { recordOf } from '../shared/record-rules.js';
import { deleteParts, MAX_TAIL_BYTES, readContent } from './parts.js';
import { readRows } from './rows.js';
import type { Session } from './session.js';
import { deleteByKey, idIn, NOW, token } from './sql.js';
import type { Tables } from './tables.js';

/** Their tails fill a page at most. */
const ROWS_AT_ONCE = FULL_PAGE_BYTES / MAX_TAIL_BYTES;
/** Each may have megabytes, and takes a statement. */
const CHAINS_AT_ONCE = 20;

const EXPIRED = `expires_at <= ${NOW} AND (finished = 1 OR lease_ends_at <= ${NOW})`;

export async function listLapsed(
  session: Session,
  tables: Tables,
  after: ListPlace,
  limit: number,
): Promise<LapsedPage> {
  const page = new PageBuilder(limit);
  const { records } = page;
  for (let place = after; ;) {
    const wanted = Math.min(limit - records.length, ROWS_AT_ONCE);
    const rows = await readRows(
      session,
      `${tables.records} FORCE INDEX (by_expiry)
      WHERE finished = 0 AND expires_at > ${NOW} AND lease_ends_at <= ${NOW}
        AND expires_at >= ${place.expiresAt} AND (expires_at > ${place.expiresAt} OR id > ${token(place.id)})
      ORDER BY expires_at, id LIMIT ${wanted}`,
    );
    for (const row of rows) {
      const label = await readContent(session, tables, row);
      if (label) page.add(recordOf(row.head, label, row.now) as UnfinishedRecord);
      place = { expiresAt: row.head.expiresAt, id: row.id };
      if (page.isFull) return { records, cursor: cursorAfter(place) };
    }
    if (rows.length < wanted || wanted === 0) return { records };
  }
}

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
