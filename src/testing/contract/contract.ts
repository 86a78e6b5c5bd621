import type { IdempotencyBackend } from '../../core/backend.js';
import { LISTING_CHECKS } from './listing-checks.js';
import { Probe, type Checks } from './probe.js';
import { RACE_CHECKS } from './race-checks.js';
import { STATE_CHECKS } from './state-checks.js';
import { TIME_CHECKS } from './time-checks.js';
import { TRANSACTION_CHECKS } from './transaction-checks.js';
import { VALUE_CHECKS } from './value-checks.js';

export interface ContractCheck {
  readonly name: string;
  /** Takes a backend that has been started. Rejects if it breaks the rule that `name` states. */
  readonly run: (backend: IdempotencyBackend) => Promise<void>;
}

function listOf(checks: Checks): ContractCheck[] {
  return Object.entries(checks).map(([name, check]) => ({
    name,
    async run(backend) {
      const probe = new Probe(backend);
      await check(probe).finally(() => probe.cleanUp());
    },
  }));
}

/** What every backend must do. The checks can run in any order, or all at once. */
export const backendContract: readonly ContractCheck[] = [
  STATE_CHECKS,
  RACE_CHECKS,
  VALUE_CHECKS,
  TIME_CHECKS,
  LISTING_CHECKS,
].flatMap(listOf);

/** What a backend with `transactions` must do as well. */
export const transactionContract: readonly ContractCheck[] = listOf(TRANSACTION_CHECKS);
