import { giveBack, type Grant } from './ownership.js';
import { StoreTimeout, type Runtime } from './runtime.js';

/** A claim whose connection broke may still be on its way, so a miss is checked again. */
const RECHECKS_MS = [250, 1000, 4000, 16_000];
/** Bounds memory in a long outage. Past it, a claim that did land shows as unknown. */
const MAX_QUEUED = 100_000;

/**
 * Gives back a claim or takeover that failed for its caller but may yet land. A release that
 * overtakes the claim finds nothing, so another follows when the claim is answered.
 */
export function undoLateGrant(
  runtime: Runtime,
  id: string,
  grant: Grant,
  granted: Promise<boolean>,
  failure: unknown,
): void {
  const queue = (rechecksMs: readonly number[]): void => {
    let misses = 0;
    runtime.retries.add({
      giveUpAt: performance.now() + runtime.limits.keepUnknownMs,
      run: async () =>
        (await runtime.inTime(giveBack(runtime, id, grant))) ? undefined : rechecksMs[misses++],
    });
  };
  const search = (): void => {
    if (!runtime.backend.inProcess && runtime.retries.size < MAX_QUEUED) queue(RECHECKS_MS);
  };

  search();
  granted.then(
    (landed) => landed && queue([]),
    () => failure instanceof StoreTimeout && search(),
  );
}
