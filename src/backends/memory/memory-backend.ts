import type {
  Claim,
  IdempotencyBackend,
  LapsedPage,
  Replacement,
  Revision,
  StoredRecord,
  UnfinishedRecord,
} from '../../core/backend.js';
import { clock, type Timer } from '../../core/clock.js';
import { checkOptions, wholeNumber } from '../../core/option-checks.js';
import { parseCursor } from '../shared/cursor.js';
import { PageBuilder } from '../shared/page-size.js';

export interface MemoryBackendOptions {
  /** New keys are refused once the records take this much. Default: 256 MiB. */
  maxBytes?: number;
}

/** What only an unfinished record needs. */
interface Pending {
  readonly sequence: number;
  readonly claim: Claim;
  readonly claimedAt: number;
  label: string;
  leaseEndsAt: number;
}

interface Entry {
  readonly id: string;
  readonly version: number;
  readonly fingerprint: string;
  owner: string;
  /** A result is held as Latin-1 text: a small Buffer costs more, and pins the pool it came from. */
  content: Pending | string;
  expiresAt: number;
}

type UnfinishedEntry = Entry & { content: Pending };

const DEFAULT_MAX_BYTES = 256 * 1024 * 1024;
/** An entry with its id, fingerprint, owner and place in the Map. */
const ENTRY_BYTES = 330;
const PENDING_BYTES = 250;
/** A few milliseconds of work, so that a sweep does not stall requests. */
const SWEEP_BATCH = 5000;
/** The sequence number of the last record listed. */
const CURSOR = /^\d+$/;

function isOwnedBy(entry: Entry | undefined, owner: string): entry is UnfinishedEntry {
  return entry?.owner === owner && typeof entry.content !== 'string';
}

function bytesOf({ content }: Entry): number {
  const isResult = typeof content === 'string';
  return ENTRY_BYTES + (isResult ? content.length : PENDING_BYTES + content.label.length);
}

function recordOf({ version, fingerprint, owner, content }: Entry, now: number): StoredRecord {
  if (typeof content === 'string') {
    return { version, fingerprint, owner, result: Buffer.from(content, 'latin1') };
  }
  const { label, leaseEndsAt, claimedAt } = content;
  const ageMs = Math.floor(now - claimedAt);
  const lapsedMs = Math.max(0, Math.floor(now - leaseEndsAt));
  return { version, fingerprint, owner, label, leaseHeld: now < leaseEndsAt, ageMs, lapsedMs };
}

function lease(entry: UnfinishedEntry, owner: string, endsAt: number): true {
  entry.owner = owner;
  entry.content.leaseEndsAt = endsAt;
  entry.expiresAt = Math.max(entry.content.claimedAt + entry.content.claim.keepMs, endsAt);
  return true;
}

/** Keeps records in this process. They end with it, and no other replica sees them. */
export class MemoryBackend implements IdempotencyBackend {
  readonly inProcess = true;
  private readonly maxBytes: number;
  /**
   * Only the sweep deletes; a freed record just expires. In a large Map, V8 takes longer for each
   * round of deleting and adding one key, as a client's retries would cause.
   */
  private readonly entries = new Map<string, Entry>();
  /** In order of claim. */
  private readonly unfinished = new Set<Entry>();
  private claimCount = 0;
  private bytes = 0;
  private sweeper: Timer | undefined;
  private unswept: Iterable<Entry> | undefined;
  /** Where the last page ended, so that the next need not skip all earlier ones. */
  private bookmark: { readonly cursor: string; readonly rest: Iterable<Entry> } | undefined;

  constructor(options: MemoryBackendOptions = {}) {
    checkOptions('MemoryBackend', options, { maxBytes: wholeNumber('bytes', 1) });
    this.maxBytes = options.maxBytes ?? DEFAULT_MAX_BYTES;
  }

  /** The number of records held, including expired and freed ones that await the next sweep. */
  get size(): number {
    return this.entries.size;
  }

  async stop(): Promise<void> {
    clock.cancel(this.sweeper);
    this.sweeper = undefined;
  }

  async claim(claim: Claim): Promise<StoredRecord | undefined> {
    const now = this.now();
    const { id, version, fingerprint, owner, label } = claim;
    const live = this.live(id, now);
    if (live) return live.owner === owner ? undefined : recordOf(live, now);

    if (this.bytes >= this.maxBytes) this.sweepBatch(now);
    if (this.bytes >= this.maxBytes) {
      throw new Error(
        `MemoryBackend is full (maxBytes is ${this.maxBytes}). Raise maxBytes, lower ttlMs or use a shared backend.`,
      );
    }
    const expired = this.entries.get(id);
    if (expired) this.forget(expired);
    const content = { sequence: ++this.claimCount, claim, claimedAt: now, label, leaseEndsAt: 0 };
    const entry = { id, version, fingerprint, owner, content, expiresAt: 0 };
    lease(entry, owner, now + claim.leaseMs);
    this.entries.set(id, entry);
    this.unfinished.add(entry);
    this.bytes += bytesOf(entry);
    this.sweeper ??= this.scheduleSweep();
    return undefined;
  }

  async read(id: string): Promise<StoredRecord | undefined> {
    const now = this.now();
    const entry = this.live(id, now);
    return entry && recordOf(entry, now);
  }

  async renew(id: string, owner: string, leaseMs: number): Promise<boolean> {
    const now = this.now();
    const entry = this.live(id, now);
    return isOwnedBy(entry, owner) && lease(entry, owner, now + leaseMs);
  }

  async append(id: string, from: string, to: string, ms: number, text: string): Promise<boolean> {
    const now = this.now();
    const entry = this.live(id, now);
    if (!isOwnedBy(entry, from)) return entry?.owner === to;
    this.grow(entry, text);
    return lease(entry, to, now + ms);
  }

  /** Saves even when full: the work has run, and only a new key can safely be refused. */
  async finish(id: string, owner: string, result: Buffer, restartTtl = false): Promise<boolean> {
    const now = this.now();
    const entry = this.live(id, now);
    if (!isOwnedBy(entry, owner)) return entry?.owner === owner;
    const { claimedAt, claim } = entry.content;
    const fromNow = restartTtl || now >= claimedAt + claim.ttlMs;
    return this.settle(entry, (fromNow ? now : claimedAt) + claim.ttlMs, result);
  }

  async release(id: string, owner: string): Promise<boolean> {
    const now = this.now();
    const entry = this.live(id, now);
    return isOwnedBy(entry, owner) && this.settle(entry, now);
  }

  async takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean> {
    const now = this.now();
    const entry = this.live(id, now);
    if (!isOwnedBy(entry, from)) return entry?.owner === to;
    return now >= entry.content.leaseEndsAt && lease(entry, to, now + leaseMs);
  }

  async resolve(id: string, revision: Revision, replacement?: Replacement): Promise<boolean> {
    const now = this.now();
    const entry = this.live(id, now);
    if (entry?.owner !== revision.owner) return !!entry && entry.owner === replacement?.owner;
    const pending = typeof entry.content === 'string' ? undefined : entry.content;
    if (pending ? revision.finished || now < pending.leaseEndsAt : !revision.finished) return false;
    if (!replacement) return this.settle(entry, now);
    entry.owner = replacement.owner;
    const expiresAt = pending
      ? now + pending.claim.ttlMs
      : Math.max(now + replacement.ttlMs, entry.expiresAt);
    return this.settle(entry, expiresAt, replacement.result);
  }

  async listLapsed(limit: number, cursor = '0'): Promise<LapsedPage> {
    const now = this.now();
    const after = Number(parseCursor(cursor, CURSOR)[0]);
    const rest = this.bookmark?.cursor === cursor ? this.bookmark.rest : this.unfinished.values();
    this.bookmark = undefined;
    const page = new PageBuilder(limit);
    for (const entry of rest) {
      const { sequence, leaseEndsAt } = entry.content as Pending;
      if (sequence <= after || now < leaseEndsAt || now >= entry.expiresAt) continue;
      page.add(recordOf(entry, now) as UnfinishedRecord);
      if (!page.isFull) continue;
      this.bookmark = { cursor: String(sequence), rest };
      return { records: page.records, cursor: this.bookmark.cursor };
    }
    return { records: page.records };
  }

  /** The backend's clock, in milliseconds. A subclass may move it forward. */
  protected now(): number {
    return clock.now();
  }

  /** An append as a transaction makes it: it leaves the lease, and counts only the first time. */
  protected handOver(id: string, from: string, to: string, text: string): boolean {
    const entry = this.live(id, this.now());
    if (!isOwnedBy(entry, from)) return false;
    this.grow(entry, text);
    return lease(entry, to, entry.content.leaseEndsAt);
  }

  protected clear(): void {
    for (const entry of this.entries.values()) this.settle(entry, -Infinity);
  }

  private live(id: string, now: number): Entry | undefined {
    const entry = this.entries.get(id);
    return entry && now < entry.expiresAt ? entry : undefined;
  }

  private grow(entry: UnfinishedEntry, text: string): void {
    entry.content.label += text;
    this.bytes += text.length;
  }

  private settle(entry: Entry, expiresAt: number, result?: Buffer): true {
    this.forget(entry);
    entry.content = result?.toString('latin1') ?? '';
    entry.expiresAt = expiresAt;
    this.bytes += bytesOf(entry);
    return true;
  }

  private forget(entry: Entry): void {
    this.bytes -= bytesOf(entry);
    this.unfinished.delete(entry);
  }

  /** Deletes the expired records among the next few, and goes on from there the next time. */
  private sweepBatch(now: number): void {
    let examined = 0;
    for (const entry of (this.unswept ??= this.entries.values())) {
      if (now >= entry.expiresAt) {
        this.entries.delete(entry.id);
        this.forget(entry);
      }
      if (++examined === SWEEP_BATCH) return;
    }
    // An iterator that waits keeps every table alive that its Set outgrows.
    this.unswept = this.bookmark = undefined;
  }

  /** A sweep looks at every record, so the pause after it grows with their number. */
  private scheduleSweep(): Timer {
    const pauseMs = this.unswept ? 0 : Math.max(1000, this.size / 200);
    const sweep = (): void => {
      this.sweepBatch(this.now());
      this.sweeper = this.size > 0 ? this.scheduleSweep() : undefined;
    };
    return clock.after(pauseMs, sweep).unref();
  }
}
