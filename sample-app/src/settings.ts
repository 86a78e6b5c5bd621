function text(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

function wholeNumber(name: string, fallback: number, min: number, max: number): number {
  const value = Number(text(name) ?? fallback);
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new Error(`${name} must be a whole number from ${min} to ${max}, but is '${text(name)}'.`);
}

export const HOST = text('HOST') ?? '127.0.0.1';
export const PORT = wholeNumber('PORT', 3000, 0, 65_535);
/** Long enough for a person to tap again while the first charge is under way. */
export const CARD_DELAY_MS = wholeNumber('CARD_DELAY_MS', 1500, 0, 60_000);
/** Shorter than the module's 30 s, so that you can watch an order finish in the background. */
export const RECOVERY_INTERVAL_MS = wholeNumber('RECOVERY_INTERVAL_MS', 5000, 1, 3_600_000);
export const REDIS_URL = text('REDIS_URL');
export const DATABASE_URL = text('DATABASE_URL');
/** On PostgreSQL, orders are in the same database as the records, so both can commit together. */
export const TRANSACTIONAL = /^postgres/i.test(DATABASE_URL ?? '');

if (REDIS_URL && DATABASE_URL) {
  throw new Error('Both REDIS_URL and DATABASE_URL are set. Unset one to choose the backend.');
}
