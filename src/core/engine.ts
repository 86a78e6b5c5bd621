import { FORMAT_VERSION, type StoredRecord } from './backend.js';
import type { IdempotencyEventType } from './events.js';
import { nameRecord, type Subject } from './format/identity.js';
import { undoLateGrant } from './late-grant.js';
import { leavesNoEffect, newOwnerToken } from './format/owner-token.js';
import { Ownership, type Call, type Grant } from './ownership.js';
import type { Policy } from './policy.js';
import type { KeptResult } from './format/result.js';
import { verdictOn, type RecordState, type Verdict } from './rules.js';
import { checkVersion, UnreadableRecord, type Runtime } from './runtime.js';
import { Watcher } from './watcher.js';

export type Refusal =
  | { readonly kind: 'conflict' | 'wait' | 'unknown' | 'not-kept' }
  | { readonly kind: 'unavailable' | 'unreadable'; readonly cause: unknown };

export type Outcome =
  | { readonly kind: 'run'; readonly ownership: Ownership }
  | { readonly kind: 'replay'; readonly result: KeptResult }
  | Refusal;

const EVENTS = {
  replay: 'replayed',
  conflict: 'mismatch',
  wait: 'inProgress',
  unknown: 'unknown',
  'not-kept': 'notKept',
  unavailable: 'storeUnavailable',
  unreadable: 'recordUnreadable',
} as const satisfies Record<string, IdempotencyEventType>;

export function stateOf(record: StoredRecord): RecordState {
  checkVersion(record);
  if (record.result) return 'finished';
  return record.leaseHeld ? 'running' : 'silent';
}

function verdictFor(record: StoredRecord, fingerprint: string): Verdict {
  return verdictOn(stateOf(record), record.fingerprint, fingerprint);
}

function mayWait({ startedAt, policy }: Call): boolean {
  return performance.now() < startedAt + policy.waitMs;
}

/** Decides what a call gets: the right to run the work, the first result, or a refusal. */
export class Engine {
  private readonly watcher: Watcher;

  constructor(readonly runtime: Runtime) {
    this.watcher = new Watcher(runtime);
  }

  /** Never rejects. */
  async begin(subject: Subject, fingerprint: string, policy: Policy): Promise<Outcome> {
    const { id, label } = nameRecord(subject);
    const call: Call = { subject, id, policy, startedAt: performance.now() };
    let outcome: Outcome;
    try {
      outcome = await this.decide(call, fingerprint, label);
    } catch (cause) {
      outcome = { kind: cause instanceof UnreadableRecord ? 'unreadable' : 'unavailable', cause };
    }
    if (outcome.kind !== 'run') {
      const cause = 'cause' in outcome ? outcome.cause : undefined;
      this.runtime.events.emit(EVENTS[outcome.kind], call, cause);
    }
    return outcome;
  }

  private async decide(call: Call, fingerprint: string, label: string): Promise<Outcome> {
    const { id, policy } = call;
    let lostRace = false;

    for (;;) {
      const claimed = await this.claim(call, fingerprint, label);
      if (claimed instanceof Ownership) return { kind: 'run', ownership: claimed };

      let record: StoredRecord | undefined = claimed;
      while (record && verdictFor(record, fingerprint) === 'wait' && mayWait(call))
        record = await this.watcher.next(id);
      if (!record) continue;

      const kind = verdictFor(record, fingerprint);
      if (kind === 'replay') {
        const result = this.runtime.unpack(id, record.result!);
        return result.kind === 'not-kept' ? result : { kind, result };
      }
      const mayRerun = policy.onUnknown === 'rerun' || leavesNoEffect(record.owner);
      if (kind !== 'unknown' || !mayRerun) return { kind };

      // Losing twice means that the record is busy, for instance in its owner's commit.
      if (lostRace && !mayWait(call)) return { kind: 'wait' };
      const ownership = await this.takeOver(call, record);
      if (ownership) return { kind: 'run', ownership };
      if (lostRace) await this.watcher.next(id);
      lostRace = true;
    }
  }

  private async claim(
    call: Call,
    fingerprint: string,
    label: string,
  ): Promise<Ownership | StoredRecord> {
    const { runtime } = this;
    const { id, policy } = call;
    const { leaseMs, ttlMs } = policy;
    const grant = newGrant(policy, undefined);
    const { owner } = grant;
    const keepMs = runtime.keepMs(policy);
    const claim = {
      id,
      version: FORMAT_VERSION,
      fingerprint,
      owner,
      label,
      leaseMs,
      ttlMs,
      keepMs,
    };
    const answer = runtime.backend.claim(claim);
    try {
      return (await runtime.inTime(answer)) ?? new Ownership(runtime, call, grant);
    } catch (error) {
      const granted = answer.then((record) => !record);
      undoLateGrant(runtime, id, grant, granted, error);
      throw error;
    }
  }

  private async takeOver(call: Call, record: StoredRecord): Promise<Ownership | undefined> {
    const { runtime } = this;
    const grant = newGrant(call.policy, record.owner);
    const granted = runtime.backend.takeOver(
      call.id,
      record.owner,
      grant.owner,
      call.policy.leaseMs,
    );
    try {
      return (await runtime.inTime(granted)) ? new Ownership(runtime, call, grant) : undefined;
    } catch (error) {
      undoLateGrant(runtime, call.id, grant, granted, error);
      throw error;
    }
  }
}

function newGrant(policy: Policy, previousOwner: string | undefined): Grant {
  const recovering = previousOwner !== undefined;
  const inheritsDoubt = recovering && !leavesNoEffect(previousOwner);
  const owner = newOwnerToken(policy.transaction !== false && !inheritsDoubt);
  return { owner, recovering, inheritsDoubt, askedAt: performance.now() };
}
