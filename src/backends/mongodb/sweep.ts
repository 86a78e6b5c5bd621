import type { Swept } from '../shared/operations.js';
import type { Found } from './documents.js';
import { chainOf, CHECK_AFTER_MS } from './parts.js';
import { partsCollectionOf, type Records } from './records.js';

/** A part may hold megabytes, so fewer go at once. */
const PARTS_AT_ONCE = 100;

/** A part, which names its record, or a receipt, which does not. */
interface Due {
  readonly _id: string;
  readonly record?: string;
}

/** Deletes expired records, and the parts and receipts that no record needs. */
export async function sweep(records: Records, limit: number): Promise<Swept> {
  const now = await records.commands.now();
  const expired = await sweepRecords(records, now, limit);
  const due = await sweepParts(records, now, limit);
  return { deleted: Math.max(expired, due), reachedMs: 0 };
}

async function sweepRecords(records: Records, now: number, limit: number): Promise<number> {
  const isExpired = {
    finished: { $in: [false, true] },
    expiresAt: { $lte: now },
    $nor: [{ finished: false, leaseEndsAt: { $gt: now } }],
  };
  const projection = { 'pending.receipt': 1 };
  const found = await records.find({ filter: isExpired, projection, limit });
  if (found.length === 0) return 0;
  // A save that has committed may have given its record longer to live.
  for (const { _id } of found.filter(({ pending }) => pending)) {
    const record = (await records.read([_id])).get(_id);
    if (record?.pending) await records.settle(record);
  }
  const ids = found.map(({ _id }) => _id);
  return records.commands.delete(records.collection, [
    { ...isExpired, _id: { $in: ids }, pending: null },
  ]);
}

/** Resolves to the number that were due. Those that are still needed get a later time. */
async function sweepParts(records: Records, now: number, limit: number): Promise<number> {
  const { commands } = records;
  const collection = partsCollectionOf(records.collection);
  const query = { filter: { checkAt: { $lte: now } }, projection: { record: 1 }, limit };
  const due = await commands.find<Due>(collection, query);
  for (let start = 0; start < due.length; start += PARTS_AT_ONCE) {
    const some = due.slice(start, start + PARTS_AT_ONCE);
    const needed = await neededUntil(records, some);
    const unneeded: string[] = [];
    const postponed: object[] = [];
    for (const { _id } of some) {
      const until = needed.get(chainOf(_id));
      if (until === undefined) unneeded.push(_id);
      else
        postponed.push({
          q: { _id },
          u: { $max: { checkAt: Math.max(until, now + CHECK_AFTER_MS) } },
        });
    }
    if (postponed.length > 0) await commands.update(collection, postponed);
    if (unneeded.length > 0) await commands.delete(collection, [{ _id: { $in: unneeded } }]);
  }
  return due.length;
}

/** The chains and receipts that records name, each with its record's expiry. */
async function neededUntil(records: Records, due: Due[]): Promise<Map<unknown, number>> {
  const ids = due.flatMap(({ record }) => record ?? []);
  const receipts = due.filter(({ record }) => !record).map(({ _id }) => _id);
  const filter = { $or: [{ _id: { $in: ids } }, { 'pending.receipt': { $in: receipts } }] };
  const needed = new Map<unknown, number>();
  // A write that has no majority yet may get one, or be undone. Either state must stay whole.
  for (const level of ['local', 'majority']) {
    const found: Found[] = await records.find({ filter, readConcern: { level } });
    for (const { lastPart, pending, expiresAt } of found) {
      const names = [chainOf(lastPart), chainOf(pending?.next.lastPart), pending?.receipt];
      for (const name of names) needed.set(name, expiresAt);
    }
  }
  return needed;
}
