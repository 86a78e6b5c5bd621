import { show } from '../../core/option-checks.js';
import type { ListPlace } from './operations.js';

/** Matches a cursor against the backend's form. A made-up one would silently skip records. */
export function parseCursor(cursor: string, form: RegExp): RegExpExecArray {
  const parts = form.exec(cursor);
  if (parts) return parts;
  throw new TypeError(`The cursor must come from the previous page, but is ${show(cursor)}.`);
}

/** The cursor of the page that follows this record. */
export const cursorAfter = ({ expiresAt, id }: ListPlace): string => `${expiresAt}.${id}`;

export function placeOf(cursor = '0.0'): ListPlace {
  const [, expiresAt, id] = parseCursor(cursor, /^(\d{1,16})\.([\w-]+)$/);
  return { expiresAt: Number(expiresAt), id: id! };
}
