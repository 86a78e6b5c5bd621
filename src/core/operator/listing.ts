import type { UnfinishedRecord } from '../backend.js';
import { endOfTurn } from '../end-of-turn.js';
import { routeOf } from '../format/identity.js';
import { checkOptions, oneOf, wholeNumber } from '../option-checks.js';
import type { Runtime } from '../runtime.js';
import { Found, type WaitsFor } from './found.js';
import { bareKey, NAME, TEXT } from './record-ref.js';
import { reportOn, type RecordReport } from './report.js';

export interface RecordFilter {
  /** Such as `POST /orders/:id/pay`. */
  handler?: string | undefined;
  /** Only records that were claimed at least this long ago. */
  olderThanMs?: number | undefined;
  waitsFor?: WaitsFor | undefined;
  /** A whole key, in any scope. */
  key?: string | number | undefined;
}

export interface ListOptions extends RecordFilter {
  /** Default: 100. */
  limit?: number | undefined;
  cursor?: string | undefined;
}

export interface RecordPage {
  /** Under a filter, a page may be short or empty and still have a cursor. */
  readonly records: RecordReport[];
  /** Pass it to get the next page. Absent on the last. */
  readonly cursor?: string | undefined;
}

export type Lapsed = Found<UnfinishedRecord>;

const CHECKS = {
  limit: wholeNumber('records', 1, 10_000),
  cursor: TEXT,
  handler: TEXT,
  olderThanMs: wholeNumber('milliseconds', 0),
  waitsFor: oneOf('operator', 'recovery', 'retry'),
  key: NAME,
};

/** The most that a shipped backend gives at once. */
export const SCAN_SIZE = 1000;
/** A call ends once it has passed over records of this weight, so that its time is bounded. */
const MAX_PASSED_OVER = 5000;

/** What it costs to fetch and read a record, where one without entries costs about 1. */
export function weightOf({ record }: Lapsed): number {
  return 1 + record.label.length / 250;
}

export async function readLapsed(
  runtime: Runtime,
  size: number,
  after: string | undefined,
): Promise<{ lapsed: Lapsed[]; cursor: string | undefined }> {
  // On the memory backend nothing else would give requests a turn.
  if (after !== undefined) await endOfTurn();
  const { records, cursor } = await runtime.inTime(runtime.backend.listLapsed(size, after));
  return { lapsed: records.map((record) => new Found(runtime.keyring, record)), cursor };
}

function hasHandler({ handler, record, subject }: Lapsed, wanted: string): boolean {
  // Format 1 has no patterns, but a path without parameters is its own.
  return handler === wanted || (record.version === 1 && !!subject && routeOf(subject) === wanted);
}

/** The cheap tests come first: the last two may open the journal. */
function matcherOf(filter: RecordFilter): (found: Lapsed) => boolean {
  const { handler, olderThanMs = 0, waitsFor, key } = filter;
  const keys = key === undefined ? undefined : new Set([String(key), bareKey(String(key))]);
  return (found) =>
    found.record.ageMs >= olderThanMs &&
    (!keys || (!!found.subject && keys.has(found.subject.key))) &&
    (handler === undefined || hasHandler(found, handler)) &&
    found.isListed &&
    (waitsFor === undefined || found.waitsFor === waitsFor);
}

export async function listPage(runtime: Runtime, options: ListOptions): Promise<RecordPage> {
  checkOptions('IdempotencyService.listUnknown()', options, CHECKS);
  const { limit = 100 } = options;
  const matches = matcherOf(options);
  const records: RecordReport[] = [];
  let cursor = options.cursor || undefined;
  let size = limit;
  for (let passedOver = 0; records.length < limit && passedOver < MAX_PASSED_OVER;) {
    const page = await readLapsed(runtime, size, cursor);
    const hits = page.lapsed.filter(matches);
    const room = limit - records.length;
    if (hits.length > room) {
      // Only the backend can make a cursor, so it is asked for a page that ends where ours does.
      size = page.lapsed.indexOf(hits[room]!);
      continue;
    }
    for (const found of page.lapsed) passedOver += weightOf(found);
    for (const found of hits) {
      passedOver -= weightOf(found);
      records.push(reportOn(found));
    }
    ({ cursor } = page);
    if (cursor === undefined) break;
    size = passedOver >= 1 ? SCAN_SIZE : limit - records.length;
  }
  return { records, cursor };
}
