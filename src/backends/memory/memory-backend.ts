import type {
  Claim,
  IdempotencyBackend,
  LapsedPage,
  Replacement,
  Revision,
  StoredRecord,
  UnfinishedRecord,
} from '../../core/backend.js';
import { checkOptions, wholeNumber } from '../../core/option-checks.js';
import { RecordMap } from '../../core/record-map.js';
import { parseCursor } from '../cursor.js';
import { ExpiryWheel } from './expiry-wheel.js';

export interface MemoryBackendOptions {
  /** New keys are refused once the records take this much. Default: 256 MiB. */
  maxBytes?: number;
}

/** What only an unfinished record needs. */
interface Pending {
  /** Cleared when the record finishes or goes. */
  entry: Entry | undefined;
  readonly sequence: number;
  claim: Claim;
  readonly claimedAt: number;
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
  slot: number;
}

const DEFAULT_MAX_BYTES = 256 * 1024 * 1024;
/** An entry with its id, fingerprint, owner and places in the indexes. */
const ENTRY_BYTES = 330;
const PENDING_BYTES = 250;
const SWEEP_EVERY_MS = 1000;
/** A few milliseconds of work, so that a mass expiry does not stall requests. */
const SWEEP_BATCH = 10_000;
/** The sequence number of the last record seen. */
const CURSOR = /^\d+$/;

function bytesOf({ content }: Entry): number {
  return (
    ENTRY_BYTES +
    (typeof content === 'string' ? content.length : PENDING_BYTES + content.claim.label.length)
  );
}

function unfinished(entry: Entry, pending: Pending, now: number): UnfinishedRecord {
  return {
    version: entry.version,
    fingerprint: entry.fingerprint,
    owner: entry.owner,
    label: pending.claim.label,
    leaseHeld: now < pending.leaseEndsAt,
    ageMs: Math.floor(now - pending.claimedAt),
  };
}

/** Keeps records in this process. They end with it, and no other replica sees them. */
export class MemoryBackend implements IdempotencyBackend {
  readonly inProcess = true;
  private readonly maxBytes: number;
  private readonly entries = new RecordMap<Entry>();
  private readonly wheel = new ExpiryWheel<Entry>();
  /** In order of claim. Settled ones stay until they are half of it. */
  private pending: Pending[] = [];
  private settledCount = 0;
  private claimCount = 0;
  /** Later claims are not on the wheel yet. Most finish before the next sweep files them. */
  private filedUpTo = 0;
  private bytes = 0;
  private sweeper: NodeJS.Timeout | undefined;

  constructor(options: MemoryBackendOptions = {}) {
    checkOptions('MemoryBackend', options, { maxBytes: wholeNumber('bytes', 1) });
    this.maxBytes = options.maxBytes ?? DEFAULT_MAX_BYTES;
  }

  /** The number of records held, including expired ones that the next sweep will free. */
  get size(): number {
    return this.entries.size;
  }

  async stop(): Promise<void> {
    clearTimeout(this.sweeper);
    this.sweeper = undefined;
  }

  async claim(claim: Claim): Promise<StoredRecord | undefined> {
    const now = performance.now();
    const { id, version, fingerprint, owner } = claim;
    const live = this.live(id, now);
    if (live) return live.owner === owner ? undefined : this.recordOf(live, now);

    if (this.bytes >= this.maxBytes) this.sweep(now);
    if (this.bytes >= this.maxBytes) {
      throw new Error(
        `MemoryBackend is full (maxBytes is ${this.maxBytes}). Raise maxBytes, lower ttlMs or use a shared backend.`,
      );
    }
    const sequence = ++this.claimCount;
    const content: Pending = { entry: undefined, sequence, claim, claimedAt: now, leaseEndsAt: 0 };
    const entry: Entry = { id, version, fingerprint, owner, content, expiresAt: 0, slot: 0 };
    content.entry = entry;
    this.entries.set(id, entry);
    this.pending.push(content);
    this.bytes += bytesOf(entry);
    this.lease(entry, content, now + claim.leaseMs);
    if (!this.sweeper) this.sweepIn(SWEEP_EVERY_MS);
    return undefined;
  }

  async read(id: string): Promise<StoredRecord | undefined> {
    const now = performance.now();
    const entry = this.live(id, now);
    return entry && this.recordOf(entry, now);
  }

  async renew(id: string, owner: string, leaseMs: number): Promise<boolean> {
    const now = performance.now();
    const entry = this.live(id, now);
    if (entry?.owner !== owner || typeof entry.content === 'string') return false;
    this.lease(entry, entry.content, now + leaseMs);
    return true;
  }

  async append(
    id: string,
    from: string,
    to: string,
    leaseMs: number,
    text: string,
  ): Promise<boolean> {
    const now = performance.now();
    const entry = this.live(id, now);
    if (entry?.owner === to) return true;
    if (entry?.owner !== from || typeof entry.content === 'string') return false;
    const { claim } = entry.content;
    entry.owner = to;
    entry.content.claim = { ...claim, label: claim.label + text };
    this.bytes += text.length;
    this.lease(entry, entry.content, now + leaseMs);
    return true;
  }

  /** Saves even when full: the work has run, and only a new key can safely be refused. */
  async finish(id: string, owner: string, result: Buffer, restartTtl = false): Promise<boolean> {
    const now = performance.now();
    const entry = this.live(id, now);
    if (entry?.owner !== owner) return false;
    if (typeof entry.content === 'string') return true;
    const { claimedAt, claim } = entry.content;
    const fromNow = restartTtl || now >= claimedAt + claim.ttlMs;
    this.save(entry, result, (fromNow ? now : claimedAt) + claim.ttlMs);
    return true;
  }

  async release(id: string, owner: string): Promise<boolean> {
    const entry = this.live(id, performance.now());
    if (entry?.owner !== owner || typeof entry.content === 'string') return false;
    this.delete(entry);
    return true;
  }

  async takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean> {
    const now = performance.now();
    const entry = this.live(id, now);
    if (entry?.owner !== from) return entry?.owner === to;
    if (typeof entry.content === 'string' || now < entry.content.leaseEndsAt) return false;
    entry.owner = to;
    this.lease(entry, entry.content, now + leaseMs);
    return true;
  }

  async resolve(id: string, revision: Revision, replacement?: Replacement): Promise<boolean> {
    const now = performance.now();
    const entry = this.live(id, now);
    if (entry?.owner !== revision.owner) return !!entry && entry.owner === replacement?.owner;
    const { content } = entry;
    const unchanged =
      typeof content === 'string'
        ? revision.finished
        : !revision.finished && now >= content.leaseEndsAt;
    if (!unchanged) return false;
    if (replacement) {
      entry.owner = replacement.owner;
      const { ttlMs } = typeof content === 'string' ? replacement : content.claim;
      this.save(entry, replacement.result, now + ttlMs);
    } else this.delete(entry);
    return true;
  }

  async listLapsed(limit: number, cursor = '0'): Promise<LapsedPage> {
    const now = performance.now();
    const records: UnfinishedRecord[] = [];
    const after = Number(parseCursor(cursor, CURSOR)[0]);
    for (let index = this.firstPendingAfter(after); index < this.pending.length; index++) {
      const pending = this.pending[index]!;
      const { entry } = pending;
      if (!entry || now < pending.leaseEndsAt || now >= entry.expiresAt) continue;
      if (records.push(unfinished(entry, pending, now)) === limit) {
        return { records, cursor: String(pending.sequence) };
      }
    }
    return { records };
  }

  private firstPendingAfter(sequence: number): number {
    let low = 0;
    for (let high = this.pending.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.pending[middle]!.sequence > sequence) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  private live(id: string, now: number): Entry | undefined {
    const entry = this.entries.get(id);
    if (!entry || now < entry.expiresAt) return entry;
    this.delete(entry);
    return undefined;
  }

  private recordOf(entry: Entry, now: number): StoredRecord {
    const { version, fingerprint, owner, content } = entry;
    return typeof content === 'string'
      ? { version, fingerprint, owner, result: Buffer.from(content, 'latin1') }
      : unfinished(entry, content, now);
  }

  private lease(entry: Entry, pending: Pending, endsAt: number): void {
    pending.leaseEndsAt = endsAt;
    entry.expiresAt = Math.max(pending.claimedAt + pending.claim.keepMs, endsAt);
    if (pending.sequence <= this.filedUpTo) this.wheel.file(entry, entry.expiresAt);
  }

  private save(entry: Entry, result: Buffer, expiresAt: number): void {
    entry.expiresAt = expiresAt;
    this.wheel.file(entry, expiresAt);
    this.dropContent(entry);
    entry.content = result.toString('latin1');
    this.bytes += bytesOf(entry);
  }

  private delete(entry: Entry): void {
    this.entries.delete(entry.id);
    this.wheel.remove(entry);
    this.dropContent(entry);
  }

  private dropContent(entry: Entry): void {
    this.bytes -= bytesOf(entry);
    if (typeof entry.content === 'string') return;
    entry.content.entry = undefined;
    if (this.pending.at(-1) === entry.content) return void this.pending.pop();
    if (++this.settledCount * 2 < this.pending.length) return;
    this.pending = this.pending.filter((pending) => pending.entry);
    this.settledCount = 0;
  }

  /** Frees one batch of expired records, and says whether more may be due. */
  private sweep(now: number): boolean {
    for (const { entry } of this.pending.slice(this.firstPendingAfter(this.filedUpTo))) {
      if (entry) this.wheel.file(entry, entry.expiresAt);
    }
    this.filedUpTo = this.claimCount;
    let freed = 0;
    for (const entry of this.wheel.due(now)) {
      this.delete(entry);
      if (++freed === SWEEP_BATCH) return true;
    }
    return false;
  }

  private sweepIn(delayMs: number): void {
    this.sweeper = setTimeout(() => {
      const more = this.sweep(performance.now());
      if (this.entries.size > 0) this.sweepIn(more ? 0 : SWEEP_EVERY_MS);
      else this.sweeper = undefined;
    }, delayMs).unref();
  }
}
