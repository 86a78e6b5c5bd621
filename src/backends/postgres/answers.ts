import type { LapsedPage, StoredRecord, UnfinishedRecord } from '../../core/backend.js';
import { endOfTurn } from '../../core/end-of-turn.js';
import type { Answer } from '../shared/operations.js';
import { PageBuilder } from '../shared/page-size.js';
import type { Item } from './items.js';

/** The `Answer` of the item's operation, or a transaction's outcome. */
export function answerTo(item: Item, answer: string): Answer | string {
  switch (item.action) {
    case 'claim':
    case 'try_claim':
    case 'read':
      return answer === 'yes' || answer === 'no' ? undefined : decodeRecord(answer);
    case 'outcome':
      return answer;
    case 'page':
      return decodePage(answer, item.limit!);
    case 'sweep': {
      const [deleted, reachedMs] = answer.split(',');
      return { deleted: Number(deleted), reachedMs: Number(reachedMs) };
    }
    default:
      return answer === 'yes';
  }
}

function decodePage(answer: string, limit: number): LapsedPage {
  const rows = answer === '' ? [] : answer.split('|').map((row) => row.split(' '));
  const page = new PageBuilder(limit);
  for (const [, record] of rows) page.add(decodeRecord(record!) as UnfinishedRecord);
  const { records } = page;
  return page.isFull ? { records, cursor: rows.at(-1)![0] } : { records };
}

/** The start of an answer that describes a record, without the cost of decoding the rest. */
export function headOf(answer: string): Record<'state' | 'owner', string | undefined> {
  const [state, , , owner] = answer.split(',', 4);
  return { state, owner };
}

const LARGE_ANSWER = 64 * 1024;
let lastLarge: { answer: string; record: StoredRecord } | undefined;

/** Calls that got the same large answer in one turn share one copy of its bytes. */
function decodeRecord(answer: string): StoredRecord {
  if (answer.length < LARGE_ANSWER) return decode(answer);
  if (lastLarge?.answer !== answer) {
    lastLarge = { answer, record: decode(answer) };
    void endOfTurn().then(() => (lastLarge = undefined));
  }
  return lastLarge.record;
}

function decode(answer: string): StoredRecord {
  const [state, format, fingerprint = '', owner = '', age, content = '', lapsed] =
    answer.split(',');
  const version = Number(format);
  const bytes = Buffer.from(content, 'base64');
  if (state === 'finished') return { version, fingerprint, owner, result: bytes };
  const leaseHeld = state === 'held';
  const [ageMs, lapsedMs] = [Number(age), Number(lapsed)];
  return { version, fingerprint, owner, label: bytes.toString(), leaseHeld, ageMs, lapsedMs };
}
