import { deriveKey, nameRecord } from '../core/format/identity.js';
import type { Attempt, DefaultTransaction } from '../nest/attempt.js';

export interface FakeAttempt<Tx = DefaultTransaction> extends Attempt<Tx> {
  /** Whether the handler called `allowRetry()`. */
  readonly retryAllowed: boolean;
}

/** An attempt for calling a handler directly in a unit test. Equal keys derive equal keys. */
export function fakeAttempt<Tx = DefaultTransaction>(
  given: Partial<Pick<Attempt<Tx>, 'key' | 'recovering' | 'signal' | 'tx'>> = {},
): FakeAttempt<Tx> {
  const { key = 'test-key', recovering = false, signal = new AbortController().signal } = given;
  const { id } = nameRecord({ kind: 'service', operation: '', scope: 'test', key, route: '' });
  const attempt = {
    key,
    recovering,
    signal,
    tx: given.tx as Tx,
    retryAllowed: false,
    allowRetry: (): void => void (attempt.retryAllowed = true),
    deriveKey: (label: string): string => deriveKey(id, label),
  };
  return attempt;
}
