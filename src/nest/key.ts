import { nameFrom } from '../core/format/identity.js';
import { QUOTED_KEY, unescapeKey } from '../core/format/quoted-key.js';
import { IdempotencyKeyInvalidException } from './exceptions.js';

export const MAX_KEY_LENGTH = 255;

/** A structured field's parameter, such as `;v=1`. It says nothing of the key. */
const PARAMETER = String.raw`;\s*[\w*.-]+(?:=(?:"(?:[^"\\]|\\.)*"|[^\s",;]+))?\s*`;
/** One item of a header's list: a quoted string with `\"` and `\\` escapes, or bare text. */
const LIST_ITEM = new RegExp(
  String.raw`\s*(?:${QUOTED_KEY}\s*(?:${PARAMETER})*|([^",][^,]*))(?:,|$)`,
  'y',
);

function invalid(problem: string): IdempotencyKeyInvalidException {
  return new IdempotencyKeyInvalidException(
    `The idempotency key ${problem}. Send one key of 1 to ${MAX_KEY_LENGTH} characters, such as a UUID.`,
  );
}

/** Checks a key that code or a message supplied. `undefined` means that there is none. */
export function keyFrom(value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined;
  const key = nameFrom(value);
  if (key === undefined) throw invalid('is neither text nor a number');
  if (key.trim() === '') throw invalid('is empty');
  // A character may take two code units.
  const { length } = key.length > MAX_KEY_LENGTH ? Array.from(key.slice(0, 1000)) : key;
  if (length > MAX_KEY_LENGTH) throw invalid('is too long');
  return key;
}

/** Reads a key header, quoted or bare. Repeated headers arrive joined by commas, and must agree. */
export function keyFromHeader(header: string | readonly string[] | undefined): string | undefined {
  if (header === undefined) return undefined;
  const text = (typeof header === 'string' ? header : header.join(',')).trim();
  if (!text.startsWith('"') && !text.includes(',')) return keyFrom(text);

  const keys = new Set<string>();
  for (LIST_ITEM.lastIndex = 0; LIST_ITEM.lastIndex < text.length;) {
    const [, quoted, bare] = LIST_ITEM.exec(text) ?? [];
    const key = quoted === undefined ? bare?.trim() : unescapeKey(quoted);
    if (key === undefined || bare?.trimStart().startsWith('"'))
      throw invalid('is wrongly quoted or has an empty part');
    keys.add(key);
  }
  if (keys.size > 1 || text.endsWith(',')) {
    throw invalid('was sent with different values, or has a comma outside quotes');
  }
  return keyFrom([...keys][0]);
}
