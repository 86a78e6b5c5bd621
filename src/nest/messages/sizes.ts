import { encodeValue } from '../../core/format/stored-form.js';

/** The size assumed for a value that has no stored form to measure. */
const GUESSED_BYTES = 1024;

/** The stored form of a value, if it has one. */
export function textOf(value: unknown): string | undefined {
  try {
    return encodeValue(value);
  } catch {
    return undefined;
  }
}

export function sizeOf(value: unknown): number {
  const text = textOf(value);
  return text === undefined ? GUESSED_BYTES : Buffer.byteLength(text);
}
