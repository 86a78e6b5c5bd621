import type { LapsedPage, UnfinishedRecord } from '../../core/backend.js';
import { cursorAfter } from '../shared/cursor.js';
import type { ListPlace } from '../shared/operations.js';
import { FULL_PAGE_BYTES, PageBuilder } from '../shared/page-size.js';
import { recordOf } from '../shared/record-rules.js';
import { MAX_TAIL_BYTES, readContent } from './parts.js';
import { readRows } from './rows.js';
import type { Session } from './session.js';
import { NOW, token } from './sql.js';
import type { Tables } from './tables.js';

/** One read takes no more rows than would fill a page if each had the longest tail. */
const ROWS_AT_ONCE = FULL_PAGE_BYTES / MAX_TAIL_BYTES;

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
