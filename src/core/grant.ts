import { FORMAT_VERSION } from './backend.js';
import type { Claim, Revision, StoredRecord, UnfinishedRecord } from './backend.js';
import type { Call } from './call.js';
import { clock } from './clock.js';
import { newOwnerToken, residueOf, type Residue } from './format/owner-token.js';
import type { MethodResult } from './format/result.js';
import { Journal } from './journal.js';
import type { Runtime } from './runtime.js';

const isAbsent = (record: StoredRecord | undefined): boolean => !record;

/** A call's ownership of a record: of a new one by a claim, or of a `lapsed` one by a takeover. */
export class Grant {
  /** Changes with each append. While one is unanswered, the record may have `nextOwner` already. */
  owner: string;
  nextOwner: string | undefined;
  /** The lease lasts at least until then. */
  heldUntil: number;
  /** What earlier attempts left behind. A new record has none. */
  readonly inherited: Residue | undefined;
  readonly askedAt = clock.now();
  private entries: Journal | undefined;

  constructor(
    readonly runtime: Runtime,
    readonly call: Call,
    readonly id: string,
    readonly lapsed?: UnfinishedRecord,
    /** In place of `lapsed`: the right to replace a method's saved result with the call's answer. */
    readonly finished?: { readonly revision: Revision; readonly result: MethodResult },
  ) {
    this.inherited = lapsed && residueOf(lapsed.owner);
    const { steps, transaction, leaseMs } = call.policy;
    const rollsBack = transaction !== false && this.inherited !== 'doubt';
    const plain = rollsBack ? 'rolled-back' : 'doubt';
    this.owner = newOwnerToken(steps ? (this.inherited ?? 'steps') : plain);
    this.heldUntil = this.askedAt + leaseMs;
  }

  /** Made on first use: most calls have no entries. */
  get journal(): Journal {
    return (this.entries ??= Journal.read(this.lapsed?.label ?? '', this.id, this.runtime.keyring));
  }

  /** Whether errors and notes may be added. A release that writes format 1 could not read them. */
  get takesRemarks(): boolean {
    return this.lapsed?.version !== 1 && !this.finished;
  }

  /** The age of the record. After a takeover it errs on the young side. */
  get ageMs(): number {
    return (this.lapsed?.ageMs ?? 0) + Math.floor(clock.now() - this.askedAt);
  }

  /** The age that goes into an entry. It errs on the old side, so that no wait after it is short. */
  get stampMs(): number {
    const since = this.lapsed ? this.call.startedAt : this.askedAt;
    return (this.lapsed?.ageMs ?? 0) + Math.ceil(clock.now() - since) + 1;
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
    const { claims, backend } = this.runtime;
    return claims.send(this, () => backend.claim(this.asClaim()), isAbsent);
  }

  takeOver(): Promise<boolean> {
    const { id, lapsed, owner } = this;
    const { claims, backend } = this.runtime;
    const { leaseMs } = this.call.policy;
    return claims.send(this, () => backend.takeOver(id, lapsed!.owner, owner, leaseMs), Boolean);
  }
}
