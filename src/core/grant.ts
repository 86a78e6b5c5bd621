import { FORMAT_VERSION, type Claim, type StoredRecord, type UnfinishedRecord } from './backend.js';
import type { Call } from './call.js';
import { clock, Timeout } from './clock.js';
import { newOwnerToken, residueOf, type Residue } from './format/owner-token.js';
import type { Runtime } from './runtime.js';

/** A claim whose connection broke may still be on its way, so a miss is checked again. */
const RECHECKS_MS = [250, 1000, 4000, 16_000];
/** Bounds memory in a long outage. Past it, a claim that did land shows as unknown. */
const MAX_QUEUED = 100_000;

/** A call's ownership of a record: of a new one by a claim, or of a `lapsed` one by a takeover. */
export class Grant {
  readonly owner: string;
  /** What earlier attempts left behind. A new record has none. */
  readonly inherited: Residue | undefined;
  readonly askedAt = clock.now();

  constructor(
    readonly runtime: Runtime,
    readonly call: Call,
    readonly id: string,
    readonly lapsed?: UnfinishedRecord,
  ) {
    this.inherited = lapsed && residueOf(lapsed.owner);
    const rollsBack = call.policy.transaction !== false && this.inherited !== 'doubt';
    this.owner = newOwnerToken(rollsBack ? 'rolled-back' : 'doubt');
  }

  asClaim(): Claim {
    const { runtime, call, id, owner } = this;
    const { label, fingerprint, policy } = call;
    const { leaseMs, ttlMs } = policy;
    const [version, keepMs] = [FORMAT_VERSION, runtime.keepMs(policy)];
    return { id, version, fingerprint, owner, label, leaseMs, ttlMs, keepMs };
  }

  /** Resolves to the record that is in the way, if there is one. */
  claim(): Promise<StoredRecord | undefined> {
    return this.ask(this.runtime.backend.claim(this.asClaim()), (record) => !record);
  }

  takeOver(): Promise<boolean> {
    const { runtime, id, lapsed, owner } = this;
    const { leaseMs } = this.call.policy;
    return this.ask(runtime.backend.takeOver(id, lapsed!.owner, owner, leaseMs), Boolean);
  }

  /**
   * A claim or takeover that failed or timed out may yet land, so it is given back at once. That
   * write may arrive first and find nothing, so another follows a late answer.
   */
  private ask<T>(answer: Promise<T>, isGranted: (answer: T) => boolean): Promise<T> {
    return this.runtime.inTime(answer).catch((error: unknown) => {
      this.giveBack(RECHECKS_MS);
      answer.then(
        (late) => isGranted(late) && this.giveBack([]),
        () => error instanceof Timeout && this.giveBack(RECHECKS_MS),
      );
      throw error;
    });
  }

  private giveBack(rechecksMs: readonly number[]): void {
    const { runtime, id, owner, inherited } = this;
    const { backend, retries, limits } = runtime;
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
}
