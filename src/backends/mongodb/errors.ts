/** The server's error codes that the backend acts on. */
export const UNAUTHORIZED = 13;
export const TIME_LIMIT_PASSED = 50;
export const TRANSACTION_COMMITTED = 256;
export const DUPLICATE_KEY = 11000;

/** The driver gives these before it sends. They go by name, because the app's copy of it may be any. */
const NOT_SENT = new Set([
  'MongoServerSelectionError',
  'MongoNotConnectedError',
  'MongoWaitQueueTimeoutError',
]);

export function codeOf(error: unknown): number {
  return Number((error as { code?: unknown } | undefined)?.code);
}

/** Whether it is certain that the command which failed has changed nothing. */
export function wroteNothing(error: unknown): boolean {
  return NOT_SENT.has((error as Error).name) || codeOf(error) === UNAUTHORIZED;
}

/** Whether the server itself gave the error, and so is within reach. */
export function isFromServer(error: unknown): boolean {
  return !Number.isNaN(codeOf(error));
}
