function text(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

function wholeNumber(name: string, fallback: number, max: number): number {
  const value = Number(text(name) ?? fallback);
  if (Number.isInteger(value) && value >= 0 && value <= max) return value;
  throw new Error(`${name} must be a whole number from 0 to ${max}, but is '${text(name)}'.`);
}

export const HOST = text('HOST') ?? '127.0.0.1';
export const PORT = wholeNumber('PORT', 3000, 65_535);
/** Long enough for a person to tap again while the first charge is under way. */
export const CARD_DELAY_MS = wholeNumber('CARD_DELAY_MS', 1500, 60_000);
export const REDIS_URL = text('REDIS_URL');
export const DATABASE_URL = text('DATABASE_URL');
/** Orders are in the same database as the records, so both can commit together. */
export const TRANSACTIONAL = DATABASE_URL !== undefined;

if (REDIS_URL && DATABASE_URL) {
  throw new Error('Both REDIS_URL and DATABASE_URL are set. Unset one to choose the backend.');
}
