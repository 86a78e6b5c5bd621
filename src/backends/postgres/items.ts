import type { StoredRecord } from '../../core/backend.js';

/** One call to the server's routines, which say what each field means to each action. */
export interface Item {
  readonly action:
    | 'claim'
    | 'try_claim'
    | 'read'
    | 'renew'
    | 'finish'
    | 'release'
    | 'take'
    | 'resolve'
    | 'replace'
    | 'list'
    | 'sweep'
    | 'outcome';
  readonly id: string;
  readonly owner?: string;
  readonly detail?: string | undefined;
  readonly version?: number;
  readonly leaseMs?: number;
  readonly ttlMs?: number;
  readonly keepMs?: number;
  readonly bytes?: Buffer | undefined;
  readonly limit?: number;
}

const BASE64URL = /^[\w-]*$/;

/** Text goes unescaped into an array literal, so any other character could reach the next item. */
export function isWellFormed({ id, owner = '', detail = '' }: Item): boolean {
  return BASE64URL.test(id) && BASE64URL.test(owner) && BASE64URL.test(detail);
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
    const { action, id, owner = '', detail = '', bytes } = item;
    const times = `${field(item.leaseMs)},${field(item.ttlMs)},${field(item.keepMs)}`;
    const size = field(bytes?.length ?? item.limit);
    groups[groupOf(item)].push(
      `"(${action},${id},${owner},${detail},${field(item.version)},${times},${start},${size})"`,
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
