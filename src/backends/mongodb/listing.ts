import type { LapsedPage, UnfinishedRecord } from '../../core/backend.js';
import { cursorAfter } from '../shared/cursor.js';
import type { ListPlace } from '../shared/operations.js';
import { FULL_PAGE_BYTES } from '../shared/page-size.js';
import { recordOf } from '../shared/record-rules.js';
import type { Records } from './records.js';

export async function listLapsed(
  store: Records,
  after: ListPlace,
  limit: number,
): Promise<LapsedPage> {
  const now = await store.commands.now();
  const filter = {
    finished: false,
    expiresAt: { $gte: Math.max(after.expiresAt, now + 1) },
    leaseEndsAt: { $lte: now },
    $nor: [{ expiresAt: after.expiresAt, _id: { $lte: after.id } }],
  };
  const found = await store.view({ filter, sort: { expiresAt: 1, _id: 1 }, limit });
  const records: UnfinishedRecord[] = [];
  let bytes = 0;
  for (const [index, record] of found.entries()) {
    const { state } = record;
    const label = state.finished ? undefined : await store.parts.load(state);
    if (label) records.push(recordOf(state, label, record.now) as UnfinishedRecord);
    // Counts all that the reply held, so that a reply which the server has cut short gets a cursor.
    bytes += Math.max(
      label?.length ?? 0,
      record.tail.length + (record.pending?.next.tail.length ?? 0),
    );
    if (bytes >= FULL_PAGE_BYTES || index + 1 === limit) {
      return { records, cursor: cursorAfter({ expiresAt: record.expiresAt, id: record._id }) };
    }
  }
  return { records };
}
