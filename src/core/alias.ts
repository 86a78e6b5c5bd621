import { Call } from './call.js';
import { newOwnerToken } from './format/owner-token.js';
import type { Grant } from './grant.js';
import type { Runtime } from './runtime.js';

/**
 * Work that signs its caller in or out gives the retry another scope, and so another record id.
 * This leaves a record under that id which leads to the granted one.
 */
export function leaveAlias(runtime: Runtime, retry: Call, target: Grant): Promise<void> {
  const { backend, limits } = runtime;
  // Its target may be unknown for as long as it is kept, and then be resolved.
  const policy = { ...retry.policy, ttlMs: retry.keepMs(limits) + retry.policy.ttlMs };
  const owner = newOwnerToken('doubt');
  const claim = new Call(retry.subject, policy, retry.fingerprint).claimAs(owner, limits);
  const alias = { kind: 'alias', id: target.id, fingerprint: target.fingerprint } as const;
  const bytes = runtime.pack(claim.id, alias, policy);
  return runtime.persist(
    retry,
    'saveFailed',
    async () => !(await backend.claim(claim)) && backend.finish(claim.id, owner, bytes),
  );
}
