import type { StoredRecord } from './backend.js';
import { Call } from './call.js';
import { Grant } from './grant.js';

/**
 * Work that signs its caller in or out makes the retry another caller's, often under another scope
 * and so another id. This leaves a record for that caller which leads to the granted one.
 */
export function leaveAlias(retry: Call, { runtime, id, call, lapsed }: Grant): Promise<void> {
  const { subject } = retry.id === id ? retry.asOwnRecord() : retry;
  // Its target may be unknown for as long as it is kept, and then be resolved.
  const policy = { ...retry.policy, ttlMs: runtime.keepMs(retry.policy) + retry.policy.ttlMs };
  const own = new Call(subject, policy, retry.fingerprint);
  const claim = new Grant(runtime, own, own.id).asClaim();
  const alias = { kind: 'alias', id, fingerprint: (lapsed ?? call).fingerprint } as const;
  const bytes = runtime.pack(own.id, alias, policy);
  const write = async (): Promise<boolean> =>
    !(await runtime.backend.claim(claim)) && runtime.backend.finish(own.id, claim.owner, bytes);
  return runtime.persist(retry, 'saveFailed', write);
}

/** Whether the record's work turned its caller into this call's, within the same scope. */
export async function hasAlias({ runtime, call }: Grant, record: StoredRecord): Promise<boolean> {
  const { id } = call.asOwnRecord();
  const bytes = (await runtime.read(id))?.result;
  const alias = bytes && runtime.unpack(id, bytes);
  return alias?.kind === 'alias' && alias.fingerprint === record.fingerprint;
}
