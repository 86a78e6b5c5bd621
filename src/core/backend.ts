import type { IsolationLevel } from './transaction-types.js';

/** The format of the records that this release writes. It refuses records of a later one. */
export const FORMAT_VERSION = 2;

/** What a backend needs to make a record. */
export interface Claim {
  /** 43 characters of base64url. */
  readonly id: string;
  readonly version: number;
  /** 43 characters of base64url. */
  readonly fingerprint: string;
  /** The attempt's token: up to 32 characters of base64url, never used for another attempt. */
  readonly owner: string;
  /**
   * Names the record for operators, and grows with each `append`. Well-formed text without NUL,
   * needed only until the record finishes.
   */
  readonly label: string;
  readonly leaseMs: number;
  /** How long the record lives once finished, counted from the claim. */
  readonly ttlMs: number;
  /** How long it lives while unfinished, counted from the claim. Never less than `ttlMs`. */
  readonly keepMs: number;
}

/** What a record keeps for all of its life. */
type RecordHead = Pick<Claim, 'version' | 'fingerprint' | 'owner'>;

export interface UnfinishedRecord extends RecordHead {
  readonly result?: undefined;
  readonly label: string;
  readonly leaseHeld: boolean;
  /** Time since the claim. */
  readonly ageMs: number;
  /** Without a lease, the time since it ran out. It may be too small or absent, never too large. */
  readonly lapsedMs?: number | undefined;
}

export interface FinishedRecord extends RecordHead {
  readonly result: Buffer;
}

export type StoredRecord = UnfinishedRecord | FinishedRecord;

/** A record as somebody read it. It is unchanged while both fields hold and no lease is held. */
export interface Revision {
  readonly owner: string;
  readonly finished: boolean;
}

/** What an operator puts in place of a record's outcome. */
export interface Replacement {
  readonly owner: string;
  readonly result: Buffer;
  /** The least that a finished record lives from now. An unfinished one has a TTL of its own. */
  readonly ttlMs: number;
}

export interface LapsedPage {
  readonly records: readonly UnfinishedRecord[];
  /** Absent on the last page. */
  readonly cursor?: string | undefined;
}

export interface BackendContext {
  /** Set unless `NODE_ENV` is unset or names a developer's machine, and in any cluster worker. */
  readonly production: boolean;
  readonly storeTimeoutMs: number;
  readonly warn: (message: string) => void;
  /** Tells the app that the store has lost records or has begun to. `reason` names the remedy too. */
  readonly reportDataLoss: (reason: string) => void;
}

/**
 * A backend rejects with this when it is sure that the call has changed nothing and never will: it
 * was not sent, or the server refused it. After any other error, a claim is watched for a late landing.
 */
export class NothingWritten extends Error {}

export type { IsolationLevel };

/**
 * A transaction may commit after exactly one `finish` or one `append`. From a write that counted
 * until the transaction ends, no other write on that record counts: it waits for the outcome, or,
 * if it is a takeover, may be refused.
 */
export interface OpenTransaction {
  /** What the handler gets as `attempt.tx`. */
  readonly tx: unknown;
  /** Sends the writes that `tx` holds back. Called as the work returns, and before the save. */
  readonly flush?: (() => Promise<unknown>) | undefined;
  /** The backend's `finish`, made inside this transaction. */
  finish(id: string, owner: string, result: Buffer, restartTtl?: boolean): Promise<boolean>;
  /**
   * Adds `text` to the label of `from`'s unfinished record and hands the record to `to`. Unlike the
   * backend's `append`, it leaves the lease as it is, and is false when `to` owns the record already.
   */
  append(id: string, from: string, to: string, text: string): Promise<boolean>;
}

/** The work ended its transaction itself, and some of its writes may have been committed. */
export class TransactionEscaped extends Error {}

export interface TransactionLimit {
  /**
   * Once this is aborted nobody waits for the transaction, and a `body` that is running rejects.
   * It should then leave any queue, and give up its connection even in mid-query.
   */
  readonly signal: AbortSignal;
  /** `signal` is aborted after this long at the latest, unless the process has stopped. */
  readonly withinMs: number;
}

export interface Transactions {
  /**
   * The levels that `run` takes, from the weakest to the strictest. Any other is refused before it
   * gets here. Default: `'read committed'`, `'repeatable read'` and `'serializable'`.
   */
  readonly isolations?: readonly string[];
  /**
   * Whether a transaction can still save after the backend's own `append` has changed its record,
   * as `attempt.note()` does. Default: only without a level, or at `'read committed'`.
   */
  allowsNotes?(isolation: IsolationLevel | undefined): boolean;
  /** Throws, with the reason and the remedy, if transactions cannot work as configured. */
  check(): void;
  /**
   * Calls `body` once in a new transaction. Rolls back and rejects if it rejects. Otherwise
   * commits, and resolves only if the server confirmed the commit. Rejects with
   * `TransactionEscaped` if writes of the work may have been committed without its result.
   */
  run(
    isolation: IsolationLevel | undefined,
    body: (transaction: OpenTransaction) => Promise<void>,
    limit?: TransactionLimit,
  ): Promise<void>;
}

/**
 * Stores records and compares owner tokens. It decides nothing else.
 *
 * Every method is one atomic step, timed by the backend's clock, and treats an expired record as
 * absent. An unfinished record is live until `keepMs` has passed and its lease has run out. A write
 * may arrive twice when its answer was lost. A method rejects when it cannot tell what happened.
 */
export interface IdempotencyBackend {
  /** Set when records live in this process, so that no call can hang and shutdown need not wait. */
  readonly inProcess?: boolean;
  /** Set while `finish` is less durable than `append`, as when only that waits for a replica. */
  readonly mayLoseSaves?: boolean;
  readonly transactions?: Transactions;

  start?(context: BackendContext): Promise<void>;
  /** Stops background work. The app's client stays open. */
  stop?(): Promise<void>;

  /**
   * Makes the record unless a live one exists, and returns that one otherwise. Resolves to
   * `undefined` when the caller now owns the record, also for a repeat of its own claim.
   */
  claim(claim: Claim): Promise<StoredRecord | undefined>;

  read(id: string): Promise<StoredRecord | undefined>;

  /**
   * Makes the lease on the owner's unfinished record end `leaseMs` from now, even if it had run
   * out. With 0 it ends at once.
   */
  renew(id: string, owner: string, leaseMs: number): Promise<boolean>;

  /**
   * Adds `text` to the label of `from`'s unfinished record, with or without a lease, and hands the
   * record to `to` with a lease of `leaseMs`. True also when `to` owns it already, and then adds
   * nothing.
   */
  append(id: string, from: string, to: string, leaseMs: number, text: string): Promise<boolean>;

  /**
   * Saves the result on the owner's unfinished record, with or without a lease. The record then
   * lives until `ttlMs` after its claim or, if that has passed or with `restartTtl`, for `ttlMs`
   * from now. True also when this owner finished it before; the first result stays.
   */
  finish(id: string, owner: string, result: Buffer, restartTtl?: boolean): Promise<boolean>;

  /** Deletes the owner's unfinished record. */
  release(id: string, owner: string): Promise<boolean>;

  /**
   * Hands `from`'s unfinished record to `to` with a new lease, if its lease has run out. True also
   * when `to` owns it already.
   */
  takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean>;

  /**
   * If the record is still at `revision`, finishes it under a new owner, or deletes it when there
   * is no `replacement`. Its TTL starts anew, but is never cut short. True also when the new owner has it already.
   */
  resolve(id: string, revision: Revision, replacement?: Replacement): Promise<boolean>;

  /**
   * Up to `limit` unfinished records whose lease has run out. A page may be short or empty and
   * still have a cursor, and should end early when its labels take many megabytes. A record that
   * stays lapsed through the whole walk appears exactly once.
   */
  listLapsed(limit: number, cursor?: string): Promise<LapsedPage>;
}
