import type { Ending } from './ending.js';
import type { IdempotencyEventType } from './events.js';
import { newOwnerToken } from './format/owner-token.js';
import type { Result } from './format/result.js';
import type { Grant } from './grant.js';
import type { JournalWriter } from './journal-writer.js';

/** What an ending needs in order to be carried out. */
export interface Conclusion {
  readonly ending: Exclude<Ending, 'undecided'>;
  /** The result for an ending that has one. */
  readonly result: Result;
  /** Set if the attempt has added entries. */
  readonly writer: JournalWriter | undefined;
  /** The event for an ending that leaves the record unfinished, and its cause. */
  readonly event: IdempotencyEventType;
  readonly error: unknown;
  /** Hears whether the result counted. It does not if the record is no longer the attempt's. */
  readonly onSave: (counted: boolean) => void;
}

/**
 * Makes an attempt's last write on its record, which goes on in the background if the backend is
 * down. After an unconfirmed commit any of these is harmless: none changes a finished record.
 */
export function writeEnding(grant: Grant, conclusion: Conclusion): Promise<void> {
  const { runtime, call, id, inherited } = grant;
  const { backend, events } = runtime;
  const { ending, result, writer } = conclusion;
  if (backend.mayLoseSaves && (ending === 'save' || ending === 'method')) writer?.sendRest();
  const { unsent, answered } = writer?.close() ?? {};
  const settle = (): void => runtime.unsettled.delete(grant);
  // The owner token is final only when every append has been answered.
  const last = (write: () => Promise<boolean>): (() => Promise<boolean>) =>
    answered ? () => answered.then(write) : write;

  switch (ending) {
    case 'keep':
      return Promise.resolve(settle());
    case 'commit':
      events.emit('ran', call);
      return Promise.resolve(settle());
    case 'save':
    case 'method':
    case 'not-kept': {
      const bytes = runtime.pack(id, result, call.policy);
      const { finished } = grant;
      const { ttlMs } = call.policy;
      const restartTtl = inherited !== undefined || ending === 'method';
      const finish = last(() =>
        finished
          ? backend.resolve(id, finished.revision, { owner: grant.owner, result: bytes, ttlMs })
          : backend.finish(id, grant.owner, bytes, restartTtl),
      );
      events.emit(finished ? 'replayed' : 'ran', call);
      return runtime.persist(call, 'saveFailed', finish, (counted) => {
        settle();
        conclusion.onSave(counted);
      });
    }
    case 'free': {
      const release = last(() => backend.release(id, grant.owner));
      events.emit('released', call);
      return runtime.persist(call, 'storeUnavailable', release, settle);
    }
    default: {
      // Under a new token, so that a renewal still on its way cannot bring the lease back.
      const heir = newOwnerToken(ending);
      const leave = last(() => backend.append(id, grant.owner, heir, 0, unsent?.() ?? ''));
      events.emit(
        conclusion.event,
        call,
        conclusion.event === 'released' ? undefined : conclusion.error,
      );
      return runtime.persist(call, 'storeUnavailable', leave, settle);
    }
  }
}
