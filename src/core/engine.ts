import { hasAlias } from './alias.js';
import { AttemptController } from './attempt-controller.js';
import type { StoredRecord } from './backend.js';
import type { Call } from './call.js';
import { clock, sleep } from './clock.js';
import type { IdempotencyEventType } from './events.js';
import { mismatchOf } from './format/caller-binding.js';
import { residueOf } from './format/owner-token.js';
import type { Alias, KeptResult } from './format/result.js';
import { askFor, newGrant, type Grant } from './grant.js';
import { checkVersion, UnreadableRecord, type Runtime } from './runtime.js';
import type { Refusal, WayIn } from './way-in.js';

type Outcome =
  | { readonly kind: 'run'; readonly grant: Grant }
  | { readonly kind: 'replay'; readonly result: KeptResult }
  | Refusal;

/** Soon enough that a person does not notice, and 40 reads a second for each contested key. */
const POLL_MS = 25;

const EVENTS: Record<Refusal['kind'] | 'replay', IdempotencyEventType> = {
  replay: 'replayed',
  conflict: 'mismatch',
  'other-caller': 'mismatch',
  wait: 'inProgress',
  unknown: 'unknown',
  'not-kept': 'notKept',
  unavailable: 'storeUnavailable',
  unreadable: 'recordUnreadable',
  'not-committed': 'saveFailed',
};

function mismatchBetween(record: StoredRecord, call: Call): 'caller' | 'payload' | undefined {
  checkVersion(record);
  const offered = (record.version === 1 && call.format1Fingerprint?.()) || call.fingerprint;
  return mismatchOf(record.fingerprint, offered);
}

/** The path that every call takes: claim its key, then run, replay or refuse. */
export class Engine {
  /** By record id. All duplicates that wait for one record share each read of it. */
  private readonly polls = new Map<string, Promise<StoredRecord | undefined>>();

  constructor(readonly runtime: Runtime) {}

  async serve<T>(call: Call, way: WayIn<T>): Promise<T> {
    let outcome: Outcome | undefined;
    try {
      // A record may go while the call looks at it, and the key is then claimed anew.
      while (!outcome) outcome = await this.claim(call);
    } catch (cause) {
      outcome = { kind: cause instanceof UnreadableRecord ? 'unreadable' : 'unavailable', cause };
    }
    if (outcome.kind === 'run') {
      return way.run(new AttemptController(this.runtime, call, outcome.grant, way));
    }
    this.runtime.events.emit(EVENTS[outcome.kind], call, (outcome as Refusal).cause);
    return outcome.kind === 'replay' ? way.replay(outcome.result) : way.refuse(outcome);
  }

  private async claim(call: Call): Promise<Outcome | undefined> {
    const { runtime } = this;
    const grant = newGrant(call, call.id);
    const answer = runtime.backend.claim(call.claimAs(grant.owner, runtime.limits));
    const record = await askFor(runtime, grant, answer, (existing) => !existing);
    return record ? this.meet(call, record) : { kind: 'run', grant };
  }

  /** What the call gets from a record that exists. `undefined` if the record has gone meanwhile. */
  private async meet(
    call: Call,
    record: StoredRecord | undefined,
    via?: Alias,
  ): Promise<Outcome | undefined> {
    const { id } = via ?? call;
    const { runtime } = this;
    const { onUnknown, waitMs, leaseMs } = call.policy;
    for (let lostRaces = 0; record;) {
      if (via && record.fingerprint !== via.fingerprint) return undefined;
      const mismatch = via ? undefined : mismatchBetween(record, call);
      if (mismatch === 'payload') return { kind: 'conflict' };
      if (mismatch && !(await hasAlias(runtime, call, record))) return { kind: 'other-caller' };

      if (record.result) {
        const result = runtime.unpack(id, record.result);
        if (result.kind === 'alias') return via ? undefined : this.follow(call, record, result);
        // All guests share the empty scope, so the reply of a user who signed out is not theirs.
        const isWithheld = result.kind === 'not-kept' || (via && call.subject.scope === '');
        return isWithheld ? { kind: 'not-kept' } : { kind: 'replay', result };
      }
      if (!record.leaseHeld) {
        const mayRun = onUnknown === 'rerun' || residueOf(record.owner) !== 'doubt';
        if (!mayRun) return { kind: 'unknown' };
        const grant = newGrant(call, id, record);
        const answer = runtime.backend.takeOver(id, record.owner, grant.owner, leaseMs);
        if (await askFor(runtime, grant, answer, Boolean)) return { kind: 'run', grant };
        // Losing twice means that the record is busy, for instance in its owner's commit.
        if (lostRaces++ === 0) {
          record = await runtime.read(id);
          continue;
        }
      }
      if (clock.now() >= call.startedAt + waitMs) return { kind: 'wait' };
      record = await this.poll(id);
    }
    return undefined;
  }

  /** An alias whose target has gone is deleted. */
  private async follow(call: Call, own: StoredRecord, alias: Alias): Promise<Outcome | undefined> {
    const { runtime } = this;
    const outcome = await this.meet(call, await runtime.read(alias.id), alias);
    if (outcome) return outcome;
    await runtime.inTime(runtime.backend.resolve(call.id, { owner: own.owner, finished: true }));
    return undefined;
  }

  private poll(id: string): Promise<StoredRecord | undefined> {
    if (!this.polls.has(id)) {
      const read = sleep(POLL_MS).then(() => this.runtime.read(id));
      this.polls.set(
        id,
        read.finally(() => this.polls.delete(id)),
      );
    }
    return this.polls.get(id)!;
  }
}
