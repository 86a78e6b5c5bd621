import { FORMAT_VERSION, type Claim } from '../../../src/core/backend.js';
import { newHash, newOwner } from '../../../src/testing/contract/probe.js';

export const PRODUCTION = {
  production: true,
  storeTimeoutMs: 20_000,
  warn(message: string) {
    throw new Error(`Warned: ${message}`);
  },
};

export function newClaim(given: Partial<Claim> = {}): Claim {
  return {
    id: newHash(),
    version: FORMAT_VERSION,
    fingerprint: newHash(),
    owner: newOwner(),
    label: '["service","","pay","k1"]\n""',
    leaseMs: 600_000,
    ttlMs: 600_000,
    keepMs: 600_000,
    ...given,
  };
}
