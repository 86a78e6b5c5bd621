import { Resumable, type Attempt, type IdempotentCall } from 'nestjs-idempotency-keys';
import { TestBackend } from 'nestjs-idempotency-keys/testing';
import { startApp, type AppSetup } from '../support/app.js';

export const RECORD = { scope: 'pay', key: 'k' };
export const LEASE_MS = 30_000;

export type Work = (attempt: Attempt<any>, ...args: any[]) => unknown;

export const thrower = (error: unknown) => () => Promise.reject(error);
export const hangUp = thrower(new Error('The provider hung up.'));
export const UNKNOWN = { code: 'IDEMPOTENCY_OUTCOME_UNKNOWN' };

/** A provider whose `@Resumable()` method does the given work. */
export function resumable(work: Work, name = 'checkout') {
  class Checkout {
    @Resumable(name)
    place(attempt: Attempt, ...args: unknown[]) {
      return work(attempt, ...args);
    }
  }
  return new Checkout();
}

/** An app whose `run` makes a service call with steps. */
export async function startSteps({ options, ...setup }: AppSetup & { options?: object } = {}) {
  const { backend = new TestBackend(), ...rest } = (options ?? {}) as { backend?: TestBackend };
  const app = await startApp({ ...setup, options: { ...rest, backend } });
  return {
    ...app,
    backend,
    run: (work: Work, call?: Partial<IdempotentCall>): Promise<any> =>
      app.service.run({ ...RECORD, steps: true, ...call }, work),
    inspect: async (key = RECORD.key) => (await app.service.inspect({ ...RECORD, key }))!,
    listed: async () => (await app.service.listUnknown({ limit: 10_000 })).records,
  };
}
