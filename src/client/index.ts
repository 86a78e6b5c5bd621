export { IntentError, type IntentErrorCode } from './error.js';
export { Intent } from './intent.js';
export type { IntentOptions, SendOptions } from './options.js';
export type { Done, Outcome, Pending, PendingReason, Refused } from './outcome.js';
export { memoryStorage, type IntentStorage } from './storage.js';
