import type { Claim, LapsedPage, StoredRecord, UnfinishedRecord } from '../../core/backend.js';
import { endOfTurn } from '../../core/end-of-turn.js';
import type { Answer, Operation } from '../shared/operations.js';
import { FULL_PAGE_BYTES } from '../shared/page-size.js';

type ByOwner = 'renew' | 'append' | 'finish' | 'finish_anew' | 'release';
type ByAnyone = 'claim' | 'try_claim' | 'read' | 'take' | 'resolve' | 'replace';

/** One call to the server's routines. Each action reads only the fields that it needs. */
export interface Item extends Partial<Omit<Claim, 'label'>> {
  readonly action: ByOwner | ByAnyone | 'page' | 'sweep' | 'outcome';
  readonly newOwner?: string;
  /** The time of expiry at which a page or a sweep goes on. */
  readonly afterMs?: string | undefined;
  readonly limit?: number;
  /** A label or a result. */
  readonly bytes?: Buffer;
}

export function itemOf(operation: Operation): Item {
  switch (operation.action) {
    case 'claim':
      return { ...operation, bytes: Buffer.from(operation.label) };
    case 'append':
      return { ...operation, bytes: Buffer.from(operation.text) };
    case 'finish': {
      const { id, owner, result, restartTtl } = operation;
      return { action: restartTtl ? 'finish_anew' : 'finish', id, owner, bytes: result };
    }
    case 'takeOver':
      return { ...operation, action: 'take' };
    case 'resolve': {
      const { id, owner, finished, replacement } = operation;
      const item: Item = { action: finished ? 'replace' : 'resolve', id, owner };
      if (!replacement) return item;
      const { owner: newOwner, ttlMs, result: bytes } = replacement;
      return { ...item, newOwner, ttlMs, bytes };
    }
    case 'list': {
      const { after, limit } = operation;
      return { action: 'page', id: after.id, afterMs: String(after.expiresAt), limit };
    }
    case 'sweep':
      return { ...operation, id: '', afterMs: String(operation.fromMs) };
    default:
      return operation;
  }
}

export function answerTo(operation: Operation, answer: string): Answer {
  switch (operation.action) {
    case 'claim':
    case 'read':
      return answer === 'yes' || answer === 'no' ? undefined : decodeRecord(answer);
    case 'list':
      return decodePage(answer, operation.limit);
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
  const records = rows.map(([, record]) => decodeRecord(record!) as UnfinishedRecord);
  const labelBytes = records.reduce((sum, { label }) => sum + Buffer.byteLength(label), 0);
  const isFull = rows.length === limit || labelBytes >= FULL_PAGE_BYTES;
  return isFull ? { records, cursor: rows.at(-1)![0] } : { records };
}

const URGENT = new Set<Item['action']>([
  'renew',
  'append',
  'finish',
  'finish_anew',
  'release',
  'outcome',
]);

/** Whether the call belongs to work that has begun. */
export const isUrgent = ({ action }: Item): boolean => URGENT.has(action);
export const isClaim = ({ action }: Item): boolean => action === 'claim' || action === 'try_claim';
export const isGrant = (item: Item): boolean => isClaim(item) || item.action === 'take';
export const isRead = ({ action }: Item): boolean => action === 'read' || action === 'page';

/** The server's type has one field for these three, of which no action needs two. */
const detailOf = (item: Item): string => item.fingerprint ?? item.newOwner ?? item.afterMs ?? '';

/** Text goes unescaped into an array literal, so any other character could reach the next item. */
export function isBase64Url(item: Item): boolean {
  return /^[\w-]*$/.test([item.id, item.owner, detailOf(item)].join(''));
}

/** The server answers a batch's claims, then its finishes, then the rest. */
export function groupOf({ action }: Item): 0 | 1 | 2 {
  if (action === 'claim') return 0;
  return action === 'finish' ? 1 : 2;
}

/** The arguments of the batch procedure. Labels and results travel as one binary value. */
export function encodeBatch(items: readonly Item[]): unknown[] {
  const groups: [string[], string[], string[]] = [[], [], []];
  let start = 0;
  for (const item of items) {
    const { action, id, owner, version, bytes } = item;
    const times = [item.leaseMs, item.ttlMs, item.keepMs].map((ms) => ms && Math.ceil(ms));
    const size = bytes?.length ?? item.limit;
    const fields = [action, id, owner, detailOf(item), version, ...times, start, size];
    groups[groupOf(item)].push(`"(${fields.join(',')})"`);
    start += bytes?.length ?? 0;
  }
  const bytes = Buffer.concat(items.flatMap((item) => item.bytes ?? []));
  return [...groups.map((group) => `{${group.join(',')}}`), bytes];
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
