import { hash } from 'node:crypto';
import { FORMAT_VERSION } from '../backend.js';
import { clock } from '../clock.js';
import { routeOf } from '../format/identity.js';
import { newOwnerToken } from '../format/owner-token.js';
import { encodeResult, NOT_KEPT } from '../format/result.js';
import type { Policy } from '../policy.js';
import type { Runtime } from '../runtime.js';
import { Found } from './found.js';
import type { Lapsed } from './listing.js';

const DAY_MS = 86_400_000;
/** Lets an attempt's last write land, and gathers the events of a burst of retries. */
const MARK_AFTER_MS = 250;
/** Bounds memory in an outage. Past it, an event may come twice or not at all. */
const MAX_REMEMBERED = 10_000;
const OWNER_GONE = 'Its owner stopped before the work had ended.';

/** Whether the journal shows that an attempt has raised its own event, or that a person knows. */
function isKnown({ journal }: Lapsed): boolean {
  if (journal.needsOperator) return true;
  if (journal.method || journal.strandedStep) return false;
  return journal.stops > 0 || journal.allSteps.some((step) => step.byOperator);
}

/**
 * Raises `unknown` for a crash that no retry has met, and `expiring` before a listed record goes.
 * The replica that claims a marker raises the event. A marker is a small record under a derived id,
 * so the lapsed record keeps its owner and its revision, and a late result still counts.
 */
export class Notices {
  /** The records for which a call in this process has raised `unknown`, until they are marked. */
  private readonly raised = new Set<string>();
  /** The tokens of claims without an answer, by marker. A repeat with one learns whether it won. */
  private readonly unanswered = new Map<string, string>();
  /** Tells a look's own events, whose records are marked already, from those of calls. */
  private isEmitting = false;
  private stopped = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly policy: Policy,
  ) {}

  start(): void {
    const { raised, runtime } = this;
    runtime.events.onUnknown ??= (id) => {
      if (this.isEmitting || raised.has(id) || raised.size >= MAX_REMEMBERED) return;
      raised.add(id);
      const forget = (): void => void raised.delete(id);
      clock.after(MARK_AFTER_MS, () => void this.markRaised(id).then(forget, forget)).unref();
    };
  }

  stop(): void {
    this.stopped = true;
  }

  /** Never rejects, so that a store that is too full for markers does not hold up recovery. */
  async examine(lapsed: readonly Lapsed[]): Promise<void> {
    if (lapsed.length === 0 || this.stopped) return;
    const named = lapsed.filter((found) => found.subject && !found.isNewer && found.isListed);
    const outcomes = await Promise.allSettled(named.map((found) => this.notify(found)));
    const failure = outcomes.find((outcome) => outcome.status === 'rejected');
    if (failure) this.runtime.events.warnOf('An unknown record was not reported', failure.reason);
  }

  private async notify(found: Lapsed): Promise<void> {
    if (!this.raised.has(found.id) && (await this.markUnknown(found))) {
      this.emit('unknown', found, found.journal.error ?? OWNER_GONE);
    }
    // A record does not say when it ends, but none ends before `keepUnknownMs`.
    const { keepUnknownMs } = this.runtime.limits;
    const warnAtMs = keepUnknownMs - Math.min(DAY_MS, Math.floor(keepUnknownMs / 2));
    const { ageMs } = found.record;
    // The marker covers these ages, and is gone before the key's next record can reach them.
    const isDue = ageMs >= warnAtMs && ageMs < 2 * warnAtMs;
    if (isDue && (await this.mark(['expiring', found.id], warnAtMs))) {
      this.emit('expiring', found, found.journal.error);
    }
  }

  /** True if the record is news. Its owner is part of the marker, since a key may be used anew. */
  private async markUnknown(found: Lapsed): Promise<boolean> {
    const { id, record } = found;
    const keepMs = this.runtime.keepMs(this.policy);
    // An older record may have outlived its marker.
    if (record.ageMs >= keepMs || found.waitsFor === 'recovery' || isKnown(found)) return false;
    // Without its key, a replica cannot tell. One that has the key will.
    if (found.journal.damage) return false;
    return this.mark(['unknown', id, record.owner], keepMs);
  }

  /** Keeps every replica from repeating what a call has raised. If it fails, a look repeats it. */
  private async markRaised(id: string): Promise<void> {
    const { runtime } = this;
    const record = this.stopped ? undefined : await runtime.read(id);
    if (!record || record.result || record.leaseHeld) return;
    await this.markUnknown(new Found(runtime.keyring, record, id));
  }

  /** True for exactly one caller among all replicas, for `lifeMs`. */
  private async mark(name: readonly string[], lifeMs: number): Promise<boolean> {
    const { runtime, unanswered } = this;
    const { backend } = runtime;
    if (this.stopped) return false;
    const id = hash('sha256', JSON.stringify(['marker', ...name]), 'base64url');
    const owner = unanswered.get(id) ?? newOwnerToken('rejected');
    unanswered.delete(id);
    // Its lease lasts as long as it does, so it is never listed, even if the finish is lost.
    const times = { leaseMs: lifeMs, ttlMs: lifeMs, keepMs: lifeMs };
    const claim = { id, version: FORMAT_VERSION, fingerprint: id, owner, label: '', ...times };
    try {
      if (await runtime.inTime(backend.claim(claim))) return false;
    } catch (error) {
      if (unanswered.size < MAX_REMEMBERED) unanswered.set(id, owner);
      throw error;
    }
    // A list passes over unfinished records one by one, and never meets finished ones.
    backend.finish(id, owner, encodeResult(NOT_KEPT, 0, lifeMs)).catch(() => undefined);
    return true;
  }

  private emit(type: 'unknown' | 'expiring', found: Lapsed, reason: string | undefined): void {
    const { id, record, handler } = found;
    const subject = { ...found.subject!, route: [routeOf(found.subject!), handler] as const };
    this.isEmitting = true;
    this.runtime.events.emit(type, { id, subject, startedAt: clock.now() - record.ageMs }, reason);
    this.isEmitting = false;
  }
}
