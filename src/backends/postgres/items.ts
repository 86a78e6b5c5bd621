import type { StoredRecord } from '../../core/backend.js';

/** One call to the server's routines. Each action reads only the fields that it needs. */
export interface Item {
  readonly action:
    | 'claim'
    | 'try_claim'
    | 'read'
    | 'renew'
    | 'append'
    | 'finish'
    | 'finish_anew'
    | 'release'
    | 'take'
    | 'resolve'
    | 'replace'
    | 'list'
    | 'sweep'
    | 'outcome';
  readonly id: string;
  readonly owner?: string;
  readonly newOwner?: string | undefined;
  readonly fingerprint?: string;
  /** The time of expiry at which a list or a sweep goes on. */
  readonly afterMs?: string | undefined;
  readonly version?: number;
  readonly leaseMs?: number;
  readonly ttlMs?: number | undefined;
  readonly keepMs?: number;
  readonly bytes?: Buffer | undefined;
  readonly limit?: number;
}

const BASE64URL = /^[\w-]*$/;

/** The server's type has one field for these three, of which no action needs two. */
function detailOf(item: Item): string {
  return item.fingerprint ?? item.newOwner ?? item.afterMs ?? '';
}

/** Text goes unescaped into an array literal, so any other character could reach the next item. */
export function isWellFormed(item: Item): boolean {
  const { id, owner = '' } = item;
  return BASE64URL.test(id) && BASE64URL.test(owner) && BASE64URL.test(detailOf(item));
}

/** The server answers a batch's claims, then its finishes, then the rest. */
export function groupOf({ action }: Item): 0 | 1 | 2 {
  if (action === 'claim') return 0;
  return action === 'finish' ? 1 : 2;
}

function field(value: number | undefined): number | '' {
  return value === undefined ? '' : Math.ceil(value);
}

/** The arguments of the batch procedure. Labels and results travel as one binary value. */
export function encodeBatch(items: readonly Item[]): unknown[] {
  const groups: [string[], string[], string[]] = [[], [], []];
  const chunks: Buffer[] = [];
  let start = 0;
  for (const item of items) {
    const { action, id, owner = '', bytes } = item;
    const times = `${field(item.leaseMs)},${field(item.ttlMs)},${field(item.keepMs)}`;
    const size = field(bytes?.length ?? item.limit);
    groups[groupOf(item)].push(
      `"(${action},${id},${owner},${detailOf(item)},${field(item.version)},${times},${start},${size})"`,
    );
    if (!bytes) continue;
    chunks.push(bytes);
    start += bytes.length;
  }
  return [...groups.map((group) => `{${group.join(',')}}`), Buffer.concat(chunks, start)];
}

export function decodeRecord(answer: string): StoredRecord {
  type Fields = [string, string, string, string, string, string];
  const [state, format, fingerprint, owner, age, content] = answer.split(',') as Fields;
  const version = Number(format);
  const bytes = Buffer.from(content, 'base64');
  if (state === 'finished') return { version, fingerprint, owner, result: bytes };
  const leaseHeld = state === 'held';
  return { version, fingerprint, owner, label: bytes.toString(), leaseHeld, ageMs: Number(age) };
}
