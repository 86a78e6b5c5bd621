import type { IdempotencyBackend } from '../../core/backend.js';
import { CLAIM_CHECKS } from './claim-checks.js';
import { LISTING_CHECKS } from './listing-checks.js';
import { OWNER_CHECKS } from './owner-checks.js';
import { Probe, type Checks } from './probe.js';
import { TIME_CHECKS } from './time-checks.js';
import { TRANSACTION_CHECKS } from './transaction-checks.js';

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
      try {
        await check(probe);
      } finally {
        await probe.cleanUp();
      }
    },
  }));
}

/** What every backend must do. The checks can run in any order, or all at once. */
export const backendContract: readonly ContractCheck[] = [
  CLAIM_CHECKS,
  OWNER_CHECKS,
  TIME_CHECKS,
  LISTING_CHECKS,
].flatMap(listOf);

/** What a backend with `transactions` must do as well. */
export const transactionContract: readonly ContractCheck[] = listOf(TRANSACTION_CHECKS);
