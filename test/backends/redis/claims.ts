import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { backendContract } from 'nestjs-idempotency-keys/testing';
import { FORMAT_VERSION, type Claim } from '../../../src/core/backend.js';
import { newHash, newOwner } from '../../../src/testing/contract/probe.js';

export const PRODUCTION = {
  production: true,
  storeTimeoutMs: 20_000,
  warn(message: string) {
    throw new Error(`Warned: ${message}`);
  },
  reportDataLoss: (_reason: string): void => undefined,
};

const manual = readFileSync(new URL('../../../docs/redis.md', import.meta.url), 'utf8');
/** The arguments of the manual's ACL command. */
export const MANUAL_ACL = /^ACL (SETUSER .*)/m.exec(manual)![1]!.split(' ');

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

/** After such a crowd, the backend puts the next calls of one turn in one script. */
export async function makeBusy(backend: RedisBackend) {
  const id = newHash();
  await Promise.all(Array.from({ length: 256 }, () => backend.read(id)));
}

/** The names of the checks that fail, with the reason. Each runs under a prefix of its own. */
export async function breaches(client) {
  const outcomes = await Promise.all(
    backendContract.map(({ name, run }) =>
      run(new RedisBackend({ client, keyPrefix: `${randomUUID()}:` })).then(
        () => [],
        (error) => [`${name}: ${error.stack}`],
      ),
    ),
  );
  return outcomes.flat();
}
