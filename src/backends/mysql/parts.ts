import { randomInt } from 'node:crypto';
import type { Content, Row } from './rows.js';
import type { Session } from './session.js';
import { bytes, deleteByKey, STATEMENT_BYTES, token } from './sql.js';
import type { Tables } from './tables.js';
import type { Head } from '../shared/record-rules.js';

// InnoDB writes a changed value anew as a whole, and max_allowed_packet bounds a statement. So a
// record's row holds only a short tail of its label or result, and the rest is a chain of parts.
// Parts never change. They are written first, and count once the row points to the last of them,
// which needs no transaction.

export const MAX_TAIL_BYTES = 32 * 1024;

export const NO_CONTENT: Content = { chain: 0, lastPart: 0, tail: Buffer.alloc(0) };

export interface Part {
  readonly name: number;
  readonly previous: number;
  readonly bytes: Buffer;
}

export interface NewContent extends Content {
  /** To be stored before the row. */
  readonly newParts: readonly Part[];
}

export function extended({ chain, lastPart, tail }: Content, added: Buffer): NewContent {
  const rest = tail.length > 0 ? Buffer.concat([tail, added]) : added;
  if (rest.length <= MAX_TAIL_BYTES) return { chain, lastPart, tail: rest, newParts: [] };
  const newParts: Part[] = [];
  for (let start = 0; start < rest.length; start += STATEMENT_BYTES) {
    newParts.push({
      name: randomInt(1, 2 ** 48),
      previous: newParts.at(-1)?.name ?? lastPart,
      bytes: rest.subarray(start, start + STATEMENT_BYTES),
    });
  }
  return {
    chain: chain || newParts[0]!.name,
    lastPart: newParts.at(-1)!.name,
    tail: NO_CONTENT.tail,
    newParts,
  };
}

/** One statement for each new part. */
export function insertParts(tables: Tables, id: string, head: Head, content: NewContent): string[] {
  const record = `${token(id)}, ${head.claimedAt}, ${head.claimedAt + head.ttlMs}, ${content.chain}`;
  return content.newParts.map(
    (part) =>
      `INSERT INTO ${tables.parts} (id, claimed_at, check_at, chain, name, previous, content)
      VALUES (${record}, ${part.name}, ${part.previous}, ${bytes(part.bytes)})`,
  );
}

/** Deletes a whole chain, or only `some` of its parts. */
export function deleteParts(
  tables: Tables,
  id: string,
  chain: number,
  some?: readonly Part[],
): string {
  const names = some ? `AND name IN (${some.map(({ name }) => name).join(',')})` : '';
  return deleteByKey(tables.parts, `id = ${token(id)} AND chain = ${chain} ${names}`);
}

/** The row's whole label or result. Absent if a part is gone, as when the record has moved on since. */
export async function readContent(
  session: Session,
  tables: Tables,
  { id, chain, lastPart, tail }: Row,
): Promise<Buffer | undefined> {
  if (chain === 0) return tail;
  // The limit overrides a sql_select_limit of the app's.
  const rows = await session.read(
    `SELECT name, previous, content FROM ${tables.parts} WHERE id = ${token(id)} AND chain = ${chain} LIMIT ${2 ** 31}`,
  );
  const parts = new Map(rows.map(([name, ...part]) => [Number(String(name)), part]));
  const pieces = [tail];
  for (let name = lastPart; name !== 0;) {
    const [previous, content] = parts.get(name) ?? [];
    if (!content) return undefined;
    pieces.push(content);
    name = Number(String(previous));
  }
  return Buffer.concat(pieces.toReversed());
}
