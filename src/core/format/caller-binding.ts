// Stored format: a record that anyone may have holds the payload's whole digest. One that belongs
// to a caller holds the first half of that, the first half of the caller's digest, and a mark. A
// whole SHA-256 in base64url never ends with that mark.
const PAYLOAD_CHARS = 22;
const CALLER_CHARS = 20;
const MARK = '_';

/** The fingerprint of an imported record, which every payload matches. No digest ends as it does. */
export const IMPORTED = 'imported'.padEnd(43, '-');

/** The fingerprint of a record, from the digests of its payload and of its caller. */
export function bindToCaller(payload: string, caller: string | undefined): string {
  if (caller === undefined) return payload;
  return [payload.slice(0, PAYLOAD_CHARS), caller.slice(0, CALLER_CHARS), MARK].join('');
}

/** Another caller is told nothing about the payload. */
export function mismatchOf(
  stored: string,
  offered: string,
  scope: string,
): 'caller' | 'payload' | undefined {
  if (stored === offered) return undefined;
  // Callers without an id share the empty scope, and an import does not say which of them it was.
  if (stored === IMPORTED) return scope === '' && offered.endsWith(MARK) ? 'caller' : undefined;
  if (stored.endsWith(MARK) && !offered.endsWith(stored.slice(PAYLOAD_CHARS))) return 'caller';
  return offered.startsWith(stored.slice(0, PAYLOAD_CHARS)) ? undefined : 'payload';
}
