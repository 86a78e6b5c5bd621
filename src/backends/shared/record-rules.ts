import type { Claim, StoredRecord } from '../../core/backend.js';
import type { RecordOperation } from './operations.js';

/** A record without its label and its result. Times are milliseconds on the database's clock. */
export interface Head {
  readonly version: number;
  readonly fingerprint: string;
  readonly owner: string;
  readonly finished: boolean;
  readonly claimedAt: number;
  readonly ttlMs: number;
  /** An unfinished record also lives while it has a lease. */
  readonly expiresAt: number;
  readonly leaseEndsAt: number;
}

/** What a database must do for an operation. Whoever writes must see that the head is unchanged. */
export type Decision =
  /** Nothing, and the answer is `false` or `undefined`. */
  | { readonly step: 'refuse' }
  /** Nothing, because this very write has landed before. It counts once that is durable. */
  | { readonly step: 'repeat' }
  /** Answer with the record. */
  | { readonly step: 'show' }
  | { readonly step: 'delete' }
  /** Make a record, in place of an expired one if there is any. */
  | { readonly step: 'create'; readonly head: Head; readonly label: string }
  /** Change an unfinished record's head, and add `text` to its label. */
  | { readonly step: 'update'; readonly head: Head; readonly text: string }
  /** Put the result in place of the label, or of the former result. */
  | { readonly step: 'finish'; readonly head: Head; readonly result: Buffer };

const REFUSE = { step: 'refuse' } as const;
const REPEAT = { step: 'repeat' } as const;

export const isLive = (head: Head, now: number): boolean =>
  now < head.expiresAt || (!head.finished && now < head.leaseEndsAt);

export function newHead(claim: Claim, now: number): Head {
  const { version, fingerprint, owner } = claim;
  return {
    version,
    fingerprint,
    owner,
    finished: false,
    claimedAt: now,
    ttlMs: Math.ceil(claim.ttlMs),
    expiresAt: now + Math.ceil(claim.keepMs),
    leaseEndsAt: now + Math.ceil(claim.leaseMs),
  };
}

/** The rules of `IdempotencyBackend`, for a database that reads a record and then writes it. */
export function decide(operation: RecordOperation, found: Head | undefined, now: number): Decision {
  const head = found && isLive(found, now) ? found : undefined;
  if (operation.action === 'claim') {
    if (!head) return { step: 'create', head: newHead(operation, now), label: operation.label };
    return head.owner === operation.owner ? REPEAT : { step: 'show' };
  }
  if (!head) return REFUSE;
  if (operation.action === 'read') return { step: 'show' };
  if (head.owner === newOwnerOf(operation)) return REPEAT;
  if (head.owner !== operation.owner) return REFUSE;
  if (operation.action === 'resolve') return resolve(operation, head, now);
  if (head.finished) return operation.action === 'finish' ? REPEAT : REFUSE;

  if (operation.action === 'release') return { step: 'delete' };
  if (operation.action === 'finish') {
    const endOfTtl = head.claimedAt + head.ttlMs;
    const expiresAt = operation.restartTtl || now >= endOfTtl ? now + head.ttlMs : endOfTtl;
    const { result } = operation;
    return { step: 'finish', head: { ...head, finished: true, expiresAt }, result };
  }
  if (operation.action === 'takeOver' && now < head.leaseEndsAt) return REFUSE;
  const owner = newOwnerOf(operation) ?? head.owner;
  const leaseEndsAt = now + Math.ceil(operation.leaseMs);
  const text = operation.action === 'append' ? operation.text : '';
  return { step: 'update', head: { ...head, owner, leaseEndsAt }, text };
}

function newOwnerOf(operation: RecordOperation): string | undefined {
  if (operation.action === 'resolve') return operation.replacement?.owner;
  return 'newOwner' in operation ? operation.newOwner : undefined;
}

function resolve(
  { finished, replacement }: Extract<RecordOperation, { action: 'resolve' }>,
  head: Head,
  now: number,
): Decision {
  if (finished !== head.finished || (!finished && now < head.leaseEndsAt)) return REFUSE;
  if (!replacement) return { step: 'delete' };
  const { owner, result, ttlMs } = replacement;
  const expiresAt = finished ? Math.max(head.expiresAt, now + Math.ceil(ttlMs)) : now + head.ttlMs;
  return { step: 'finish', head: { ...head, owner, finished: true, expiresAt }, result };
}

/** `content` is the result of a finished record, or else the label. */
export function recordOf(head: Head, content: Buffer | string, now: number): StoredRecord {
  const { version, fingerprint, owner } = head;
  if (head.finished) return { version, fingerprint, owner, result: content as Buffer };
  return {
    version,
    fingerprint,
    owner,
    label: content.toString(),
    leaseHeld: now < head.leaseEndsAt,
    ageMs: Math.max(now - head.claimedAt, 0),
    lapsedMs: Math.max(now - head.leaseEndsAt, 0),
  };
}
