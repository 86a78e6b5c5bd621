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
 * Waits for the backend's answer to a claim or takeover. One that fails for its caller may yet land,
 * and is then given back. A release that overtakes it finds nothing, so another follows its answer.
 */
export function askFor<Answer>(
  runtime: Runtime,
  grant: Grant,
  answer: Promise<Answer>,
  isGranted: (answer: Answer) => boolean,
): Promise<Answer> {
  return runtime.inTime(answer).catch((error: unknown) => {
    const search = (): void => giveBack(runtime, grant, RECHECKS_MS);
    search();
    answer.then(
      (late) => isGranted(late) && giveBack(runtime, grant, []),
      () => error instanceof Timeout && search(),
    );
    throw error;
  });
}

function giveBack(runtime: Runtime, grant: Grant, rechecksMs: readonly number[]): void {
  const { backend, retries, limits } = runtime;
  const { id, owner, inherited } = grant;
  const isGuess = rechecksMs.length > 0;
  if (isGuess && (backend.inProcess || retries.size >= MAX_QUEUED)) return;
  const write = (): Promise<boolean> =>
    inherited
      ? backend.append(id, owner, newOwnerToken(inherited), 0, '')
      : backend.release(id, owner);
  let misses = 0;
  retries.add({
    giveUpAt: clock.now() + limits.keepUnknownMs,
    run: async () => ((await runtime.inTime(write())) ? undefined : rechecksMs[misses++]),
  });
}
