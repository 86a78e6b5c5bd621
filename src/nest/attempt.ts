import type { Attempt as AttemptOf } from '../core/attempt.js';
import type { StepContext as StepContextOf } from '../core/steps/step-options.js';

/**
 * `nestjs-idempotency-keys/postgres` adds `client: PoolClient` to this, so that the root import
 * needs no types of `pg`.
 */
export interface TransactionTypes {}

export type DefaultTransaction = TransactionTypes extends { client: infer Client }
  ? Client
  : unknown;

/** One run of the work for one key. `Tx` is the type of `attempt.tx`. */
export interface Attempt<Tx = DefaultTransaction> extends AttemptOf<Tx> {}

/** What a step's work is given. */
export interface StepContext<Tx = DefaultTransaction> extends StepContextOf<Tx> {}
