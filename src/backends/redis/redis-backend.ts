import {
  FORMAT_VERSION,
  type BackendContext,
  type Claim,
  type IdempotencyBackend,
  type LapsedPage,
  type Replacement,
  type Revision,
  type StoredRecord,
  type UnfinishedRecord,
} from '../../core/backend.js';
import { within } from '../../core/clock.js';
import { A_BOOLEAN, checkOptions, type OptionChecks } from '../../core/option-checks.js';
import { parseCursor } from '../shared/cursor.js';
import { PageBuilder } from '../shared/page-size.js';
import { objectTo } from '../shared/start-up-checks.js';
import type { Argument, Command } from './command.js';
import { CommandQueue, type Reader } from './command-queue.js';
import { connectionOver, isRedisClient, type Connection, type RedisClient } from './connection.js';
import { BUCKETS, nameBuckets, type BucketKeys } from './key-names.js';
import { LossWatch } from './loss-watch.js';
import {
  decodeRecord,
  headBytes,
  keepUntilOf,
  TIME_BYTES,
  unfinishedHead,
} from './record-layout.js';
import { ReplicaWait } from './replica-wait.js';
import { INLINE_BYTES, PEEK_BYTES } from './script.js';
import { checkServer } from './server-check.js';

export interface RedisBackendOptions {
  /** The app's ioredis or node-redis client. The app connects and closes it. */
  client: RedisClient;
  /** Goes before every key, after the client's own prefix. Default: `idempotency:`. */
  keyPrefix?: string | undefined;
  /** Starts even on a server that may evict or forget records. Default: `false`. */
  acceptDataLoss?: boolean | undefined;
  /**
   * How many of a master's online replicas must have a claim before its work starts. A master with
   * fewer waits for those that it has. Default: `'all'`.
   */
  waitForReplicas?: number | 'all' | undefined;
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
  waitForReplicas: {
    expected: "'all', or a whole number from 0",
    accepts: (value) => value === 'all' || (Number.isInteger(value) && (value as number) >= 0),
  },
};

const ENTRY_BYTES = TIME_BYTES + 43;
/** A bucket, and the last entry seen in its index. */
const CURSOR = new RegExp(`^([\\w-])([\\da-f]{${2 * ENTRY_BYTES}})?$`);
/** How many index entries one page examines. */
const MIN_SCAN = 64;
const MAX_SCAN = 1000;
/** A large result waits this long for the command that attaches it to its record. */
const STAGED_MS = 600_000;
/** The share of `storeTimeoutMs` that replicas get, so that the error that names them comes first. */
const REPLICAS_SHARE = 0.8;
const MAX_WATCH_INTERVAL_MS = 5000;
const NO_REPLACEMENT: Replacement = { owner: '', result: Buffer.alloc(0), ttlMs: 0 };

const isYes: Reader<boolean> = (answer) => answer === 1;
const toRecord = (answer: Buffer | number, now: number): StoredRecord | undefined =>
  typeof answer === 'number' ? undefined : decodeRecord(answer, now);

/** Keeps records in Redis or Valkey: a single server, Sentinel or Cluster. */
export class RedisBackend implements IdempotencyBackend {
  private readonly connection: Connection;
  private readonly queue: CommandQueue;
  private readonly buckets: BucketKeys;
  private readonly replicas: ReplicaWait;
  private lossWatch: LossWatch | undefined;
  private warned = false;

  /** For a write after which work starts: a failover must not lose it. */
  private readonly isYesOnReplicas: Reader<boolean> = (answer, _now, write) =>
    answer === 1 && (!write || this.replicas.confirm(write).then(() => true));

  constructor(private readonly options: RedisBackendOptions) {
    // These two mistakes would otherwise print a password or a client's insides.
    if (typeof options === 'string' || isRedisClient(options)) {
      throw new TypeError(
        'RedisBackend takes a client as an option: new RedisBackend({ client }).',
      );
    }
    checkOptions('RedisBackend', { ...options, client: options?.client ?? null }, CHECKS);
    this.connection = connectionOver(options.client);
    this.buckets = nameBuckets(options.keyPrefix ?? 'idempotency:');
    this.queue = new CommandQueue(this.connection, this.buckets[BUCKETS[0]!]!.index);
    const { waitForReplicas = 'all' } = options;
    this.replicas = new ReplicaWait(
      this.connection,
      waitForReplicas === 'all' ? Infinity : waitForReplicas,
    );
  }

  get mayLoseSaves(): boolean {
    return this.replicas.isInUse;
  }

  async start(context: BackendContext): Promise<void> {
    const { storeTimeoutMs, warn, reportDataLoss } = context;
    const { connection } = this;
    this.replicas.settings = { timeoutMs: Math.ceil(storeTimeoutMs * REPLICAS_SHARE), warn };
    const all = Object.values(this.buckets).map(({ prefix }) => prefix);
    // In a Cluster, any bucket may be on a master of its own.
    const prefixes = connection.isCluster ? all : all.slice(0, 1);
    const risk = await checkServer(connection, prefixes, storeTimeoutMs);
    if (risk && !this.options.acceptDataLoss) this.objectOnce(risk, context);

    this.lossWatch?.stop();
    const intervalMs = Math.min(storeTimeoutMs, MAX_WATCH_INTERVAL_MS);
    this.lossWatch = new LossWatch(connection, prefixes, intervalMs, reportDataLoss);
    // The watch goes on by itself when a server is slow to answer.
    await within(storeTimeoutMs, 'Redis', this.lossWatch.start()).catch(() => undefined);
  }

  async stop(): Promise<void> {
    this.lossWatch?.stop();
    this.lossWatch = undefined;
    this.replicas.stop();
  }

  claim(claim: Claim): Promise<StoredRecord | undefined> {
    const { id, version, label, leaseMs, ttlMs, keepMs } = claim;
    const args = [unfinishedHead(claim), leaseMs, ttlMs, keepMs, label];
    this.lossWatch?.noteClaim(keepMs);
    return this.fetch(this.command('claim', id, args, version === 1));
  }

  read(id: string): Promise<StoredRecord | undefined> {
    return this.fetch(this.command('read', id));
  }

  renew(id: string, owner: string, leaseMs: number): Promise<boolean> {
    return this.append(id, owner, '', leaseMs, '');
  }

  append(id: string, from: string, to: string, leaseMs: number, text: string): Promise<boolean> {
    // No work follows a renewal, or an append that ends the lease.
    const read = to !== '' && leaseMs > 0 ? this.isYesOnReplicas : isYes;
    return this.queue.run(this.command('lease', id, [from, to, leaseMs, text]), read);
  }

  finish(id: string, owner: string, result: Buffer, restartTtl = false): Promise<boolean> {
    return this.save(
      this.command('finish', id, [owner, Number(restartTtl), result]),
      owner,
      result,
    );
  }

  release(id: string, owner: string): Promise<boolean> {
    return this.queue.run(this.command('release', id, [owner, '']), isYes);
  }

  takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean> {
    return this.queue.run(
      this.command('takeOver', id, [from, to, leaseMs, '']),
      this.isYesOnReplicas,
    );
  }

  resolve(id: string, revision: Revision, replacement = NO_REPLACEMENT): Promise<boolean> {
    const { owner, result, ttlMs } = replacement;
    const action = revision.finished ? 'replace' : 'resolve';
    return this.save(
      this.command(action, id, [revision.owner, owner, result, ttlMs]),
      owner,
      result,
    );
  }

  /** A page covers part of one bucket's index, and never looks at finished records. */
  async listLapsed(limit: number, cursor = BUCKETS[0]!): Promise<LapsedPage> {
    const [, bucket = '', lastEntry = ''] = parseCursor(cursor, CURSOR);
    const { index } = this.buckets[bucket]!;
    const count = Math.min(Math.max(limit, MIN_SCAN), MAX_SCAN);
    const after = Buffer.from(lastEntry, 'hex');
    const list: Command = { action: 'list', key: index, index, args: [count, after] };
    const entries = await this.queue.run(list, (answer) => splitEntries(answer as Buffer));
    const found = await Promise.all(entries.map((entry) => this.lapsedAt(entry, 'peek')));

    const page = new PageBuilder(limit);
    const { records } = page;
    for (const [at, peeked] of found.entries()) {
      // Long records come one at a time, so that none is fetched that the page has no room for.
      const record = peeked === 'cut' ? await this.lapsedAt(entries[at]!, 'read') : peeked;
      if (typeof record === 'object') page.add(record);
      if (page.isFull || at === count - 1) {
        return { records, cursor: bucket + entries[at]!.toString('hex') };
      }
    }
    return { records, cursor: BUCKETS[BUCKETS.indexOf(bucket) + 1] };
  }

  /** `start` may be called again, and one warning is enough. */
  private objectOnce(risk: string, context: BackendContext): void {
    if (this.warned && !context.production) return;
    objectTo(
      `RedisBackend: ${risk} A lost record lets the work run twice. To take that risk, pass acceptDataLoss: true.`,
      context,
    );
    this.warned = true;
  }

  /** The entry's record if it has lapsed, or `cut` if it has and a peek did not get all of it. */
  private lapsedAt(
    entry: Buffer,
    action: 'peek' | 'read',
  ): Promise<UnfinishedRecord | 'cut' | undefined> {
    const id = entry.toString('latin1', TIME_BYTES);
    return this.queue.run(this.command(action, id), (answer, now) => {
      if (typeof answer === 'number') return undefined;
      const record = decodeRecord(answer, now);
      // It may have lapsed, so the caller must hear that the list cannot be complete.
      if (record.version > FORMAT_VERSION) {
        return { ...record, result: undefined, label: '', leaseHeld: false, ageMs: 0 };
      }
      if (record.result || record.leaseHeld) return undefined;
      // An entry outlives a record that somebody deleted by hand, and its id may be in use again.
      if (keepUntilOf(answer) !== entry.readDoubleBE()) return undefined;
      return action === 'peek' && answer.length === PEEK_BYTES ? 'cut' : record;
    });
  }

  private command(
    action: Command['action'],
    id: string,
    args: readonly Argument[] = [],
    needsOwnIndex = false,
  ): Command {
    const { prefix, index } = this.buckets[id[0]!]!;
    return { action, key: prefix + id, index, needsOwnIndex, args };
  }

  private fetch(command: Command): Promise<StoredRecord | undefined> {
    return this.queue.run(command, (answer, now, write) => {
      if (write && answer === 0 && command.action === 'claim') return this.replicas.confirm(write);
      const record = toRecord(answer, now);
      const isCut = record?.result?.length && (answer as Buffer).length > INLINE_BYTES;
      return isCut ? this.fetchWhole(command, record.owner) : record;
    });
  }

  private async fetchWhole(command: Command, owner: string): Promise<StoredRecord | undefined> {
    const bytes = await this.connection.get(command.key);
    const record = bytes && decodeRecord(bytes, 0);
    if (record?.result && record.owner === owner) return record;
    // The client read from a replica that lags, or the record has changed since.
    const current = await this.queue.run({ ...command, action: 'readWhole', args: [] }, toRecord);
    return current ?? this.fetch(command);
  }

  /** Runs a command that stores a result, and uploads a large one beforehand. */
  private save(command: Command, owner: string, result: Buffer): Promise<boolean> {
    if (result.length <= INLINE_BYTES) return this.queue.run(command, isYes);
    // Named for the owner, so that a retry overwrites the copy that a failed save left.
    const staged = `${command.key}:${owner}`;
    const value = Buffer.concat([Buffer.alloc(headBytes(owner.length)), result]);
    const args = command.args.map((arg) => (arg === result ? '' : arg));
    const attach = { ...command, staged, args };
    return this.connection.set(staged, value, STAGED_MS).then(() => this.queue.run(attach, isYes));
  }
}

function splitEntries(joined: Buffer): Buffer[] {
  return Array.from({ length: joined.length / ENTRY_BYTES }, (_, at) =>
    joined.subarray(at * ENTRY_BYTES, (at + 1) * ENTRY_BYTES),
  );
}
