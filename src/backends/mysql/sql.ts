import type { Claim, Replacement } from '../../core/backend.js';
import type { RecordOperation } from '../shared/operations.js';

// Statements are sent as text, because each size of batch would need a prepared one of its own.
// Values are written here and not by the driver, in forms that mean the same under every SQL mode,
// character set and `queryFormat`.

/** For a call that goes alone, whose cost is mostly the parsing. Text in `values` is ASCII. */
export interface Prepared {
  readonly sql: string;
  readonly values: (string | number | boolean)[];
}

/** Milliseconds since 1970. UNIX_TIMESTAMP(NOW(3)) is an hour off while daylight saving ends. */
export const NOW = '(UNIX_TIMESTAMP() * 1000 + MICROSECOND(NOW(3)) DIV 1000)';

/** The most bytes of labels and results in one statement. */
export const STATEMENT_BYTES = 2 * 1024 * 1024;
/** Such a statement fits into this, with its bytes in base64. */
export const MIN_PACKET_BYTES = 2 * STATEMENT_BYTES;

/** Throws unless the operation's tokens can go into a statement as they are. */
export function checkTokens(operation: RecordOperation): void {
  const { id, owner, fingerprint, newOwner, replacement } = operation as Partial<
    Claim & { newOwner: string; replacement: Replacement }
  >;
  for (const value of [id, owner, fingerprint, newOwner, replacement?.owner]) {
    if (value === undefined || /^[\w-]{1,43}$/.test(value)) continue;
    throw new TypeError('Ids, fingerprints and owners are base64url.');
  }
}

/** For text that has passed `checkTokens`. */
export const token = (text: string): string => `'${text}'`;

/** In one of MariaDB's SQL modes, '' is NULL. */
export const bytes = (value: Buffer): string =>
  value.length > 0 ? `FROM_BASE64('${value.toString('base64')}')` : `X''`;

export const text = (value: string): string => `_utf8mb4 X'${Buffer.from(value).toString('hex')}'`;

export const identifier = (name: string): string => `\`${name.replaceAll('`', '``')}\``;

/** Cut at 140,000 years, so that a time which the server adds up is exact in JavaScript too. */
export const duration = (ms: number): number => Math.min(Math.ceil(ms), 2 ** 52);

export interface Identified {
  readonly id: string;
}

export const idIn = (items: readonly Identified[]): string =>
  `id IN (${items.map(({ id }) => token(id)).join(',')})`;

/** An expression that has each item's own value on that item's row. */
export function byId<Item extends Identified>(
  items: readonly Item[],
  valueOf: (item: Item) => string | number | boolean,
): string {
  const values = items.map(valueOf);
  if (values.every((value) => value === values[0])) return String(values[0]);
  return `CASE id ${items.map(({ id }, at) => `WHEN ${token(id)} THEN ${values[at]}`).join(' ')} END`;
}

/** Splits items into groups that each fit into a statement. */
export function inStatements<Item>(
  items: readonly Item[],
  sizeOf: (item: Item) => number,
): Item[][] {
  const groups: Item[][] = [];
  let room = -1;
  for (const item of items) {
    const size = sizeOf(item);
    if (size > room) {
      groups.push([]);
      room = STATEMENT_BYTES;
    }
    groups.at(-1)!.push(item);
    room -= size;
  }
  return groups;
}

/**
 * A scan would lock other rows, and only this form of DELETE takes a hint. MariaDB's
 * `sql_safe_updates` takes any range in it for a scan.
 */
export const deleteByKey = (table: string, condition: string): string =>
  `/*M! SET STATEMENT sql_safe_updates = 0 FOR */
  DELETE /*+ INDEX(old PRIMARY) */ old FROM ${table} AS old FORCE INDEX (PRIMARY) WHERE ${condition}`;
