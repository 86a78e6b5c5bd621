export type IntentErrorCode = 'ALREADY_DONE' | 'STORAGE_FAILED' | 'STORAGE_CORRUPT';

/** The call that rejects with this has sent nothing. */
export class IntentError extends Error {
  override readonly name = 'IntentError';

  constructor(
    readonly code: IntentErrorCode,
    message: string,
    options?: { cause: unknown },
  ) {
    super(message, options);
  }
}
