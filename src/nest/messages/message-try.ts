import type { AttemptController } from '../../core/attempt-controller.js';
import type { Answer } from '../../core/ending.js';
import type { IdempotencyErrorCode, IdempotencyException } from '../exceptions.js';
import type { ReplyMeter } from '../long-replies.js';
import type { Outcome } from './delivery.js';

/** What a refusal means for a message that has not reached its handler. Any other is `invalid`. */
const OUTCOMES: Partial<Record<IdempotencyErrorCode, Outcome>> = {
  IDEMPOTENCY_IN_PROGRESS: 'postponed',
  IDEMPOTENCY_STORE_UNAVAILABLE: 'postponed',
  IDEMPOTENCY_OUTCOME_UNKNOWN: 'unknown',
  IDEMPOTENCY_RECORD_UNREADABLE: 'unknown',
  IDEMPOTENCY_RESPONSE_NOT_KEPT: 'answered',
};

/** What one try of a message has shown. */
export interface Try {
  controller?: AttemptController;
  refusal?: IdempotencyException;
  answer?: Answer['kind'];
  isReplay?: boolean;
  meter?: ReplyMeter;
}

export function hasStarted({ controller }: Try): boolean {
  return (controller?.state.work ?? 'not-started') !== 'not-started';
}

/** What a try that has ended means for its message. `mayRepeat` if unfinished work may run again. */
export function outcomeOf(ended: Try, mayRepeat: boolean): Outcome {
  const { controller, refusal, answer, isReplay } = ended;
  if (isReplay) return 'answered';
  const refused = refusal && (OUTCOMES[refusal.code] ?? 'invalid');
  if (!hasStarted(ended)) return refused ?? (answer === 'success' ? 'ran' : 'not-run');
  if (!mayRepeat) return 'ran';
  if (refused === 'answered') return refused;
  if (refusal?.code === 'IDEMPOTENCY_IN_PROGRESS') return 'postponed';

  const { state, ending } = controller!;
  // A timeout dooms a transaction, whose handler may yet acknowledge its message.
  const isCutShort = state.inTransaction ? state.preempted : ending !== 'save' && ending !== 'free';
  return refusal || isCutShort || answer === 'failure' ? 'unfinished' : 'ran';
}
