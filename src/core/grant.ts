import type { UnfinishedRecord } from './backend.js';
import type { Call } from './call.js';
import { clock, Timeout } from './clock.js';
import { newOwnerToken, residueOf, type Residue } from './format/owner-token.js';
import type { Runtime } from './runtime.js';

/** A claim whose connection broke may still be on its way, so a miss is checked again. */
const RECHECKS_MS = [250, 1000, 4000, 16_000];
/** Bounds memory in a long outage. Past it, a claim that did land shows as unknown. */
const MAX_QUEUED = 100_000;
/** Bounds a record on which attempt after attempt fails. Past it, errors are not added. */
const MAX_LABEL_LENGTH = 64 * 1024;

/** The ownership of a record that a claim or a takeover asks for. */
export interface Grant {
  readonly id: string;
  readonly fingerprint: string;
  readonly owner: string;
  /** What earlier attempts left behind. A new record has none. */
  readonly inherited: Residue | undefined;
  readonly takesEntries: boolean;
  readonly askedAt: number;
}

export function newGrant(call: Call, id: string, lapsed?: UnfinishedRecord): Grant {
  const inherited = lapsed && residueOf(lapsed.owner);
  const rollsBack = call.policy.transaction !== false && inherited !== 'doubt';
  return {
    id,
    fingerprint: (lapsed ?? call).fingerprint,
    owner: newOwnerToken(rollsBack ? 'rolled-back' : 'doubt'),
    inherited,
    // A release that writes format 1 cannot read a label with entries.
    takesEntries: !lapsed || (lapsed.version > 1 && lapsed.label.length < MAX_LABEL_LENGTH),
    askedAt: clock.now(),
  };
}

/**
 * Gives back a claim or takeover that failed for its caller but may yet land. A release that
 * overtakes the claim finds nothing, so another follows when the claim is answered.
 */
export function undoLateGrant(
  runtime: Runtime,
  { id, owner, inherited }: Grant,
  granted: Promise<boolean>,
  failure: unknown,
): void {
  const { backend, retries } = runtime;
  const giveBack = (): Promise<boolean> =>
    inherited
      ? backend.append(id, owner, newOwnerToken(inherited), 0, '')
      : backend.release(id, owner);
  const queue = (rechecksMs: readonly number[]): void => {
    let misses = 0;
    retries.add({
      giveUpAt: clock.now() + runtime.limits.keepUnknownMs,
      run: async () => ((await runtime.inTime(giveBack())) ? undefined : rechecksMs[misses++]),
    });
  };
  const search = (): void => {
    if (!backend.inProcess && retries.size < MAX_QUEUED) queue(RECHECKS_MS);
  };

  search();
  granted.then(
    (landed) => landed && queue([]),
    () => failure instanceof Timeout && search(),
  );
}
