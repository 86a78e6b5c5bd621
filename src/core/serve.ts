import { hasAlias } from './alias.js';
import { AttemptController } from './attempt-controller.js';
import type { StoredRecord } from './backend.js';
import type { Call } from './call.js';
import { clock } from './clock.js';
import { mismatchOf } from './format/caller-binding.js';
import type { Alias, KeptResult } from './format/result.js';
import { Grant } from './grant.js';
import { checkJournal, checkVersion, UnreadableRecord, type Runtime } from './runtime.js';
import { REFUSAL_EVENTS, type Refusal, type WayIn } from './way-in.js';

/** `undefined` if the record went while the call looked at it. The key is then claimed anew. */
type Outcome = Grant | { kind: 'replay'; result: KeptResult } | Refusal | undefined;

/** The path that every call takes: claim its key, then run, replay or refuse. */
export async function serve<T>(runtime: Runtime, call: Call, way: WayIn<T>): Promise<T> {
  const { pause } = runtime.pacing;
  let outcome: Outcome;
  try {
    while (!outcome) {
      const grant = new Grant(runtime, call, call.id);
      const record = await grant.claim();
      outcome = record ? await meet(grant, record) : grant;
    }
  } catch (cause) {
    outcome = { kind: cause instanceof UnreadableRecord ? 'unreadable' : 'unavailable', cause };
  }
  if (pause) await pause;
  if (outcome instanceof Grant) return way.run(new AttemptController(outcome, way));
  if (outcome.kind === 'replay') {
    runtime.events.emit('replayed', call);
    return way.replay(outcome.result);
  }
  runtime.events.emit(REFUSAL_EVENTS[outcome.kind], call, outcome.cause ?? outcome.reason);
  return way.refuse(outcome);
}

function mismatchBetween(record: StoredRecord, call: Call): 'caller' | 'payload' | undefined {
  checkVersion(record);
  const offered = (record.version === 1 && call.format1Fingerprint?.()) || call.fingerprint;
  return mismatchOf(record.fingerprint, offered, call.subject.scope);
}

/** Steps can be resumed only by work in steps, and that can answer for no other work's doubt. */
function mayRunAgain(grant: Grant): boolean {
  const { steps, onUnknown } = grant.call.policy;
  if (grant.inherited === 'doubt') return !steps && onUnknown === 'rerun';
  if (grant.inherited !== 'steps') return true;
  const { journal } = grant;
  checkJournal(journal);
  return journal.steps.size === 0 || (steps && !journal.strandedStep);
}

/** What a call gets from the record that was in the way of its claim, or that an alias led to. */
async function meet(failedClaim: Grant, record?: StoredRecord, via?: Alias): Promise<Outcome> {
  const { runtime, call } = failedClaim;
  const { id } = via ?? call;
  for (let lostRaces = 0; record;) {
    if (via && record.fingerprint !== via.fingerprint) return undefined;
    const mismatch = via ? undefined : mismatchBetween(record, call);
    if (mismatch === 'payload') return { kind: 'conflict' };
    if (mismatch && !(await hasAlias(failedClaim, record))) return { kind: 'other-caller' };

    if (record.result) {
      const result = runtime.unpack(id, record.result);
      if (result.kind === 'alias') return via ? undefined : follow(failedClaim, record, result);
      // All guests share the empty scope, so the reply of a user who signed out is not theirs.
      const isWithheld = result.kind === 'not-kept' || (via && call.subject.scope === '');
      if (isWithheld) return { kind: 'not-kept' };
      if (result.kind !== 'method') return { kind: 'replay', result };
      if (!call.policy.steps) return { kind: 'not-kept' };
      const finished = { revision: { owner: record.owner, finished: true }, result };
      return new Grant(runtime, call, id, undefined, finished);
    }
    if (!record.leaseHeld) {
      const grant = new Grant(runtime, call, id, record);
      if (!mayRunAgain(grant)) return { kind: 'unknown', reason: grant.journal.error };
      if (await grant.takeOver()) return grant;
      // Losing twice means that the record is busy, for instance in its owner's commit.
      if (lostRaces++ === 0) {
        record = await runtime.read(id);
        continue;
      }
    }
    if (clock.now() >= call.startedAt + call.policy.waitMs) return { kind: 'wait' };
    record = await runtime.poll(id);
  }
  return undefined;
}

/** An alias whose target has gone is deleted. */
async function follow(failedClaim: Grant, own: StoredRecord, alias: Alias): Promise<Outcome> {
  const { runtime, id } = failedClaim;
  const outcome = await meet(failedClaim, await runtime.read(alias.id), alias);
  if (outcome) return outcome;
  await runtime.inTime(runtime.backend.resolve(id, { owner: own.owner, finished: true }));
  return undefined;
}
