import { show } from '../core/option-checks.js';

/** Matches a cursor against the backend's form. A made-up one would silently skip records. */
export function parseCursor(cursor: string, form: RegExp): RegExpExecArray {
  const parts = form.exec(cursor);
  if (parts) return parts;
  throw new TypeError(`The cursor must come from the previous page, but is ${show(cursor)}.`);
}
