import type { StoredRecord } from './backend.js';
import { Call } from './call.js';
import { newOwnerToken } from './format/owner-token.js';
import type { Grant } from './grant.js';
import type { Runtime } from './runtime.js';

/**
 * Work that signs its caller in or out makes the retry another caller's, often under another scope
 * and so another id. This leaves a record for that caller which leads to the granted one.
 */
export function leaveAlias(runtime: Runtime, retry: Call, target: Grant): Promise<void> {
  const { backend, limits } = runtime;
  const { subject } = retry.id === target.id ? retry.asOwnRecord() : retry;
  // Its target may be unknown for as long as it is kept, and then be resolved.
  const policy = { ...retry.policy, ttlMs: retry.keepMs(limits) + retry.policy.ttlMs };
  const owner = newOwnerToken('doubt');
  const claim = new Call(subject, policy, retry.fingerprint).claimAs(owner, limits);
  const alias = { kind: 'alias', id: target.id, fingerprint: target.fingerprint } as const;
  const bytes = runtime.pack(claim.id, alias, policy);
  return runtime.persist(
    retry,
    'saveFailed',
    async () => !(await backend.claim(claim)) && backend.finish(claim.id, owner, bytes),
  );
}

/** Whether the record's work turned its caller into this call's, within the same scope. */
export async function hasAlias(
  runtime: Runtime,
  call: Call,
  record: StoredRecord,
): Promise<boolean> {
  const { id } = call.asOwnRecord();
  const bytes = (await runtime.read(id))?.result;
  const alias = bytes && runtime.unpack(id, bytes);
  return alias?.kind === 'alias' && alias.fingerprint === record.fingerprint;
}
