import { MAX_TIMER_MS } from '../../../core/clock.js';
import { hasMethods } from '../../../core/option-checks.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkUsage } from './common.js';

/** Prisma would end a transaction after 5 s. Leases and `storeTimeoutMs` set the limits here. */
const NO_LIMITS = { maxWait: MAX_TIMER_MS, timeout: MAX_TIMER_MS };

type Configured = { _engineConfig?: { transactionOptions?: { isolationLevel?: string } } };

/** `attempt.tx` is a `Prisma.TransactionClient`. */
export function prismaAdapter<
  Tx extends { $queryRawUnsafe(sql: string, ...parameters: unknown[]): Promise<unknown> },
>(prisma: {
  $transaction(body: Body<Tx>, options: typeof NO_LIMITS): Promise<unknown>;
}): TransactionAdapter<Tx, never, never> {
  checkUsage('prismaAdapter(prisma)', hasMethods(prisma, '$transaction'));
  return {
    transaction: (body) => prisma.$transaction(body, NO_LIMITS),
    query: (tx, sql, parameters) => tx.$queryRawUnsafe(sql, ...parameters),
    defaultIsolation: () =>
      (prisma as Configured)._engineConfig?.transactionOptions?.isolationLevel,
  };
}
