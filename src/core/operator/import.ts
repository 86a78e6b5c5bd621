import { FORMAT_VERSION } from '../backend.js';
import { IMPORTED } from '../format/caller-binding.js';
import { encodeEntry, type Entry } from '../format/entry.js';
import { nameRecord, type Identity } from '../format/identity.js';
import { newOwnerToken } from '../format/owner-token.js';
import type { Result } from '../format/result.js';
import type { Policy } from '../policy.js';
import type { Runtime } from '../runtime.js';
import { bareKey, identityOf, type RecordRef } from './record-ref.js';
import { isOnly, type Outcome } from './resolution.js';

export const IMPORT = 'IdempotencyService.import()';
export const CUT_OFF = 'An import of this key was cut off. Import it again.';

/**
 * What the record says between its claim and its finish. No retry takes over a record with a step
 * in doubt, not even under `onUnknown: 'rerun'`, so a crash there cannot let the work run again.
 */
const UNDER_WAY: readonly Entry[] = [
  { type: 'step', name: 'import', state: 'started', atMs: 0 },
  { type: 'stop', error: CUT_OFF, needsOperator: false },
];

/** Refuses a name under which no retry would look, since that retry would run its work again. */
export function identityToImport(ref: RecordRef, outcome: Outcome): Identity {
  const typed = identityOf(IMPORT, ref);
  const { kind, operation } = typed;
  // The form of any other outcome shows whether it was meant for the service.
  if (ref.kind === undefined && isOnly('erase', outcome)) {
    throw new TypeError(`${IMPORT}: give the record's kind, such as 'http', with { erase: true }.`);
  }
  if ((kind === 'graphql' || kind === 'message') !== (operation !== '')) {
    throw new TypeError(
      `${IMPORT}: a record of kind '${kind}' ${operation ? 'has no' : 'needs its'} operation, which is a GraphQL field's name or a message's pattern.`,
    );
  }
  // A table of one's own may hold the header as it came, and a request's key has no quotes.
  const key = kind === 'http' ? bareKey(typed.key) : typed.key;
  if (key.trim() === '') throw new TypeError(`${IMPORT}: the key is empty, as no call's key is.`);
  return { ...typed, key };
}

export async function importRecord(
  runtime: Runtime,
  identity: Identity,
  result: Result,
  policy: Policy,
): Promise<'imported' | 'exists'> {
  const { backend, keyring } = runtime;
  const { ttlMs, leaseMs } = policy;
  const { id, label } = nameRecord({ ...identity, route: 'import' });
  const claim = {
    id,
    version: FORMAT_VERSION,
    fingerprint: IMPORTED,
    owner: newOwnerToken('steps'),
    label: label + UNDER_WAY.map((entry) => encodeEntry(entry, id, keyring)).join(''),
    leaseMs,
    ttlMs,
    keepMs: runtime.keepMs(policy),
  };
  const bytes = runtime.pack(id, result, { maxResponseBytes: Infinity, ttlMs });
  const live = await runtime.inTime(backend.claim(claim));
  if (live && (live.result || live.fingerprint !== IMPORTED)) return 'exists';
  // An unfinished one is another import's, which this one completes under that import's token.
  const isSaved = await runtime.inTime(backend.finish(id, (live ?? claim).owner, bytes, true));
  // Otherwise it has expired or an operator has settled it meanwhile.
  return isSaved ? 'imported' : importRecord(runtime, identity, result, policy);
}
