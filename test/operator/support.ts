import { expect, jest } from '@jest/globals';
import type { Claim, IdempotencyBackend, IdempotencyService } from 'nestjs-idempotency-keys';
import { nameRecord } from '../../src/core/format/identity.js';
import { newOwnerToken } from '../../src/core/format/owner-token.js';
import { eventually } from '../support/eventually.js';

export type NewBackend = () => Promise<IdempotencyBackend>;

export const CALL = { scope: 'payout', key: 'p1' };
export const CHANGED = { code: 'IDEMPOTENCY_RECORD_CHANGED' };
export const fail = () => Promise.reject(new Error('The bank hung up.'));

export const leaveUnknown = (service: IdempotencyService, call = CALL) =>
  service.run(call, fail).catch(() => undefined);

/** The record of a call whose process was killed, once its lease has run out. */
export async function crash(backend: IdempotencyBackend, call = CALL, given: Partial<Claim> = {}) {
  const { id, label } = nameRecord({ kind: 'service', operation: '', route: '', ...call });
  const times = { leaseMs: 600_000, ttlMs: 600_000, keepMs: 600_000 };
  const owner = newOwnerToken('doubt');
  const claim = { id, label, version: 2, fingerprint: id, owner, ...times, ...given };
  await backend.claim(claim);
  await backend.renew(id, owner, 0);
  return claim;
}

/** Resolves once this many more looks at the whole backend have ended. */
export async function afterLooks(backend: IdempotencyBackend, count: number) {
  const list = backend.listLapsed.bind(backend);
  let ended = 0;
  const spy = jest.spyOn(backend, 'listLapsed').mockImplementation(async (...args) => {
    const page = await list(...args);
    if (page.cursor === undefined) ended++;
    return page;
  });
  await eventually(() => expect(ended).toBeGreaterThan(count));
  spy.mockRestore();
}
