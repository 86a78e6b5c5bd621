import type { Attempt as AttemptOf } from '../core/attempt.js';
import type { StepContext as StepContextOf } from '../core/steps/step-options.js';
import type { DefaultTransaction } from '../core/transaction-types.js';

export type { DefaultTransaction, TransactionTypes } from '../core/transaction-types.js';

/** One run of the work for one key. `Tx` is the type of `attempt.tx`. */
export interface Attempt<Tx = DefaultTransaction> extends AttemptOf<Tx> {}

/** What a step's work is given. */
export interface StepContext<Tx = DefaultTransaction> extends StepContextOf<Tx> {}
