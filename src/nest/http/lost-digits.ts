/** A number that a double may not hold: 16 digits or more, or an exponent of three. */
const MAY_BE_ROUNDED = /[\d.]{16}|\d[eE][+-]?\d{3}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.]*(?:[eE][+-]?\d+)?/g;

function isRounded(literal: string): boolean {
  if (literal.startsWith('"') || !MAY_BE_ROUNDED.test(literal)) return false;
  return String(Number(literal)) !== literal.replace(/(\.\d*[1-9])0+$|\.0+$/, '$1');
}

/**
 * `JSON.parse` makes one number of 9007199254740992 and 9007199254740993, and a handler that reads
 * the raw body tells them apart. If the text has such numbers, this parses it with their digits kept.
 */
export function withLostDigits(rawBody: Buffer): unknown {
  const text = new TextDecoder().decode(rawBody);
  if (!MAY_BE_ROUNDED.test(text)) return undefined;
  const kept = text.replace(STRING_OR_NUMBER, (token) => (isRounded(token) ? `"${token}"` : token));
  if (kept === text) return undefined;
  try {
    return JSON.parse(kept);
  } catch {
    // The app's parser takes more than JSON.
    return rawBody;
  }
}
