import {
  FORMAT_VERSION,
  type BackendContext,
  type Claim,
  type IdempotencyBackend,
  type LapsedPage,
  type Revision,
  type StoredRecord,
  type UnfinishedRecord,
} from '../../core/backend.js';
import { A_BOOLEAN, checkOptions, type OptionChecks } from '../../core/option-checks.js';
import { parseCursor } from '../cursor.js';
import { connectionOver, isRedisClient, type Connection, type RedisClient } from './connection.js';
import { BUCKETS, nameBuckets, type BucketKeys } from './key-names.js';
import {
  decodeRecord,
  headBytes,
  keepUntilOf,
  TIME_BYTES,
  unfinishedHead,
} from './record-layout.js';
import {
  CLAIM,
  FINISH,
  INLINE_BYTES,
  LIST,
  READ,
  RELEASE,
  RENEW,
  RESOLVE,
  TAKE_OVER,
  type Step,
} from './script.js';
import { checkServer } from './server-check.js';
import { StepQueue, type Reader } from './step-queue.js';

export interface RedisBackendOptions {
  /** The app's ioredis or node-redis client. The app connects and closes it. */
  client: RedisClient;
  /** Goes before every key, after the client's own prefix. Default: `idempotency:`. */
  keyPrefix?: string | undefined;
  /** Starts even on a server that may evict or forget records. Default: `false`. */
  acceptDataLoss?: boolean | undefined;
}

const CHECKS: OptionChecks = {
  client: {
    expected:
      'a client of ioredis 5 or later, or of node-redis 5 or later (not a URL or a promise)',
    accepts: isRedisClient,
    secret: true,
  },
  keyPrefix: {
    expected: 'text without {}, which would part a record from its index in a Cluster',
    accepts: (value) => typeof value === 'string' && !value.includes('{}'),
  },
  acceptDataLoss: A_BOOLEAN,
};

const ENTRY_BYTES = TIME_BYTES + 43;
/** A bucket, and the last entry seen in its index. */
const CURSOR = new RegExp(`^([\\w-])([\\da-f]{${2 * ENTRY_BYTES}})?$`);
/** How many index entries one page examines. */
const MIN_SCAN = 64;
const MAX_SCAN = 1000;
/** A large result waits this long for the step that attaches it to its record. */
const STAGED_MS = 600_000;

const isYes: Reader<boolean> = (answer) => answer === 1;

/** Keeps records in Redis or Valkey: a single server, Sentinel or Cluster. */
export class RedisBackend implements IdempotencyBackend {
  private readonly connection: Connection;
  private readonly queue: StepQueue;
  private readonly buckets: Readonly<Record<string, BucketKeys>>;
  private readonly acceptDataLoss: boolean;
  private warned = false;

  constructor(options: RedisBackendOptions) {
    // These two mistakes would otherwise print a password or a client's insides.
    if (typeof options === 'string' || isRedisClient(options)) {
      throw new TypeError(
        'RedisBackend takes a client as an option: new RedisBackend({ client }).',
      );
    }
    checkOptions('RedisBackend', { ...options, client: options?.client ?? null }, CHECKS);
    this.connection = connectionOver(options.client);
    this.queue = new StepQueue(this.connection);
    this.buckets = nameBuckets(options.keyPrefix ?? 'idempotency:');
    this.acceptDataLoss = options.acceptDataLoss ?? false;
  }

  async start({ production, storeTimeoutMs, warn }: BackendContext): Promise<void> {
    const risk = await checkServer(this.connection, storeTimeoutMs);
    if (!risk || this.acceptDataLoss) return;
    const message = `RedisBackend: ${risk} A lost record lets the work run twice. To take that risk, pass acceptDataLoss: true.`;
    if (production) throw new Error(message);
    if (!this.warned) warn(`${message} With NODE_ENV=production, this stops the start-up.`);
    this.warned = true;
  }

  claim(claim: Claim): Promise<StoredRecord | undefined> {
    const { id, owner, label, leaseMs, ttlMs, keepMs } = claim;
    const head = unfinishedHead(claim);
    return this.fetch(this.step(CLAIM, id, owner, head, [leaseMs, ttlMs, keepMs], label));
  }

  read(id: string): Promise<StoredRecord | undefined> {
    return this.fetch(this.step(READ, id));
  }

  renew(id: string, owner: string, leaseMs: number): Promise<boolean> {
    return this.queue.run(this.step(RENEW, id, owner, '', [leaseMs]), isYes);
  }

  finish(id: string, owner: string, result: Buffer): Promise<boolean> {
    return this.save(this.step(FINISH, id, owner, '', undefined, result), owner, result);
  }

  release(id: string, owner: string): Promise<boolean> {
    return this.queue.run(this.step(RELEASE, id, owner), isYes);
  }

  takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean> {
    return this.queue.run(this.step(TAKE_OVER, id, from, to, [leaseMs]), isYes);
  }

  resolve(
    id: string,
    seen: Revision,
    replacement?: { owner: string; result: Buffer },
  ): Promise<boolean> {
    const { owner, result } = replacement ?? {};
    const step = this.step(RESOLVE, id, seen.owner, owner, [Number(seen.finished)], result);
    return result ? this.save(step, owner!, result) : this.queue.run(step, isYes);
  }

  /** A page covers part of one bucket's index, and never looks at finished records. */
  async listLapsed(limit: number, cursor = BUCKETS[0]!): Promise<LapsedPage> {
    const [, bucket = '', lastEntry = ''] = parseCursor(cursor, CURSOR);
    const { index } = this.buckets[bucket]!;
    const count = Math.min(Math.max(limit, MIN_SCAN), MAX_SCAN);
    const after = Buffer.from(lastEntry, 'hex');
    const entries = await this.queue.run(
      { code: LIST, key: index, index, numbers: [count], data: after },
      (answer) => splitEntries(answer as Buffer),
    );
    const found = await Promise.all(entries.map((entry) => this.lapsedAt(entry)));

    const records: UnfinishedRecord[] = [];
    for (const [at, record] of found.entries()) {
      if (record) records.push(record);
      if (records.length === limit || at === count - 1) {
        return { records, cursor: bucket + entries[at]!.toString('hex') };
      }
    }
    return { records, cursor: BUCKETS[BUCKETS.indexOf(bucket) + 1] };
  }

  private lapsedAt(entry: Buffer): Promise<UnfinishedRecord | undefined> {
    const id = entry.toString('latin1', TIME_BYTES);
    return this.queue.run(this.step(READ, id), (answer, now) => {
      if (typeof answer === 'number') return undefined;
      const record = decodeRecord(answer, now);
      // It may have lapsed, so the caller must hear that the list cannot be complete.
      if (record.version > FORMAT_VERSION) {
        return { ...record, result: undefined, label: '', leaseHeld: false, ageMs: 0 };
      }
      if (record.result || record.leaseHeld) return undefined;
      // An entry outlives a record that somebody deleted by hand, and its id may be in use again.
      return keepUntilOf(answer) === entry.readDoubleBE() ? record : undefined;
    });
  }

  private step(
    code: number,
    id: string,
    owner = '',
    other = '',
    numbers: readonly number[] = [],
    data: string | Buffer = '',
  ): Step {
    const { prefix, index } = this.buckets[id[0]!]!;
    return { code, key: prefix + id, index, owner, other, numbers, data };
  }

  private fetch(step: Step): Promise<StoredRecord | undefined> {
    return this.queue.run(step, (answer, now) => {
      if (typeof answer === 'number') return undefined;
      const record = decodeRecord(answer, now);
      const isCut = answer.length > INLINE_BYTES && record.result?.length;
      return isCut ? this.fetchWhole(step, record.owner) : record;
    });
  }

  private async fetchWhole(step: Step, owner: string): Promise<StoredRecord | undefined> {
    const bytes = await this.connection.get(step.key);
    const record = bytes && decodeRecord(bytes, 0);
    if (record?.result && record.owner === owner) return record;
    // The client read from a replica that lags, or the record has changed since.
    const current = await this.queue.run({ ...step, code: READ, numbers: [1] }, (answer, now) =>
      typeof answer === 'number' ? undefined : decodeRecord(answer, now),
    );
    return current ?? this.fetch(step);
  }

  private save(step: Step, owner: string, result: Buffer): Promise<boolean> {
    if (result.length <= INLINE_BYTES) return this.queue.run(step, isYes);
    // Named for the owner, so that a retry overwrites the copy that a failed save left.
    const staged = `${step.key}:${owner}`;
    const value = Buffer.concat([Buffer.alloc(headBytes(owner.length)), result]);
    return this.connection
      .set(staged, value, STAGED_MS)
      .then(() => this.queue.run({ ...step, staged, data: '' }, isYes));
  }
}

function splitEntries(joined: Buffer): Buffer[] {
  return Array.from({ length: joined.length / ENTRY_BYTES }, (_, at) =>
    joined.subarray(at * ENTRY_BYTES, (at + 1) * ENTRY_BYTES),
  );
}
