import type { Claim } from '../../core/backend.js';
import type { Operation } from '../shared/operations.js';

type ByOwner = 'renew' | 'append' | 'finish' | 'finish_anew' | 'release';
type ByAnyone = 'claim' | 'try_claim' | 'read' | 'take' | 'resolve' | 'replace';

/** One call to the server's routines. Each action reads only the fields that it needs. */
export interface Item extends Partial<Pick<Claim, 'version' | 'leaseMs' | 'ttlMs' | 'keepMs'>> {
  readonly action: ByOwner | ByAnyone | 'page' | 'sweep' | 'outcome';
  readonly id: string;
  readonly owner?: string;
  /** A claim's fingerprint, a new owner, or the time of expiry at which a page or a sweep goes on. */
  readonly detail?: string;
  readonly limit?: number;
  /** A label or a result. */
  readonly bytes?: Buffer;
}

/** The frequent operations are copied field by field, because a spread shows in the benchmark. */
export function itemOf(operation: Operation): Item {
  switch (operation.action) {
    case 'claim': {
      const { action, id, owner, fingerprint: detail, version, leaseMs, ttlMs, keepMs } = operation;
      const bytes = Buffer.from(operation.label);
      return { action, id, owner, detail, version, leaseMs, ttlMs, keepMs, bytes };
    }
    case 'append': {
      const { action, id, owner, newOwner: detail, leaseMs, text } = operation;
      return { action, id, owner, detail, leaseMs, bytes: Buffer.from(text) };
    }
    case 'finish': {
      const { id, owner, result, restartTtl } = operation;
      return { action: restartTtl ? 'finish_anew' : 'finish', id, owner, bytes: result };
    }
    case 'takeOver':
      return { ...operation, action: 'take', detail: operation.newOwner };
    case 'resolve': {
      const { id, owner, finished, replacement } = operation;
      const item: Item = { action: finished ? 'replace' : 'resolve', id, owner };
      if (!replacement) return item;
      const { owner: detail, ttlMs, result: bytes } = replacement;
      return { ...item, detail, ttlMs, bytes };
    }
    case 'list': {
      const { after, limit } = operation;
      return { action: 'page', id: after.id, detail: String(after.expiresAt), limit };
    }
    case 'sweep':
      return { ...operation, id: '', detail: String(operation.fromMs) };
    default:
      return operation;
  }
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

const NOT_BASE64URL = /[^\w-]/;

/** Text goes unescaped into an array literal, so any other character could reach the next item. */
export function isBase64Url({ id, owner = '', detail = '' }: Item): boolean {
  return !(NOT_BASE64URL.test(id) || NOT_BASE64URL.test(owner) || NOT_BASE64URL.test(detail));
}

const COMMON_WRITES: Item['action'][] = ['claim', 'finish', 'append'];

/** Whether the server has a faster way for the item, both alone and with others of its kind. */
export const isCommonWrite = ({ action }: Item): boolean => COMMON_WRITES.includes(action);

/** A batch is sent and answered in this order: claims, finishes, appends, and the rest. */
export const rankOf = (item: Item): number =>
  isCommonWrite(item) ? COMMON_WRITES.indexOf(item.action) : COMMON_WRITES.length;

const wholeMs = (ms: number | undefined): number | '' => (ms === undefined ? '' : Math.ceil(ms));

/** A value of the server's type. `start` is where the item's bytes begin among those sent. */
export function encodeItem(item: Item, start: number): string {
  const { action, id, owner = '', detail = '', version = '', bytes, limit = '' } = item;
  const times = `${wholeMs(item.leaseMs)},${wholeMs(item.ttlMs)},${wholeMs(item.keepMs)}`;
  return `(${action},${id},${owner},${detail},${version},${times},${start},${bytes?.length ?? limit})`;
}

/** The arguments of the batch procedure. Labels and results travel as one binary value. */
export function encodeBatch(items: readonly Item[]): unknown[] {
  const [claims, finishes, others]: [string[], string[], string[]] = [[], [], []];
  const contents: Buffer[] = [];
  let start = 0;
  for (const item of items) {
    const group = item.action === 'claim' ? claims : item.action === 'finish' ? finishes : others;
    group.push(`"${encodeItem(item, start)}"`);
    if (item.bytes) contents.push(item.bytes);
    start += item.bytes?.length ?? 0;
  }
  return [arrayOf(claims), arrayOf(finishes), arrayOf(others), Buffer.concat(contents, start)];
}

const arrayOf = (values: string[]): string => `{${values.join(',')}}`;
