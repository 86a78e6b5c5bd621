import type { Pool } from 'pg';
import type {
  BackendContext,
  Claim,
  IdempotencyBackend,
  LapsedPage,
  Replacement,
  Revision,
  StoredRecord,
  Transactions,
  UnfinishedRecord,
} from '../../core/backend.js';
import { clock, type Timer } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import {
  A_BOOLEAN,
  ANYTHING,
  checkOptions,
  hasMethods,
  timerMs,
} from '../../core/option-checks.js';
import type { OptionCheck } from '../../core/option-checks.js';
import { parseCursor } from '../cursor.js';
import { FULL_PAGE_BYTES } from '../page-size.js';
import { BatchQueue } from './batch-queue.js';
import { isPool, surviveBrokenConnections } from './connection.js';
import { decodeRecord, type Item } from './items.js';
import { LOCATION_CHECKS, Names, type Location } from './names.js';
import { prepareSchema } from './schema.js';
import type { TransactionAdapter } from './transaction-adapter.js';
import { PostgresTransactions } from './transactions.js';

export interface PostgresBackendOptions extends Location {
  /** The app's own pool. The backend never ends it. */
  pool: Pool;
  /** With `false`, start-up only checks that `migrationSql()` has been run. Default: `true`. */
  migrate?: boolean | undefined;
  /** The pause between two clean-ups of expired rows. Default: one minute. */
  cleanupIntervalMs?: number | undefined;
  /** The library that opens transactions. Default: plain `pg`, on the pool. */
  adapter?: TransactionAdapter | undefined;
  /** Work that waits for a connection gets a 503 once no transaction has ended for this long. Default: 30 s. */
  transactionStallMs?: number | undefined;
}

const CHECKS: Record<keyof PostgresBackendOptions, OptionCheck> = {
  pool: ANYTHING,
  ...LOCATION_CHECKS,
  migrate: A_BOOLEAN,
  cleanupIntervalMs: timerMs(1),
  adapter: {
    expected: 'a transaction adapter, such as typeOrmAdapter(dataSource)',
    // A TypeORM DataSource has functions of the same two names.
    accepts: (it) => hasMethods(it, 'transaction', 'query') && !hasMethods(it, 'createQueryRunner'),
    secret: true,
  },
  transactionStallMs: timerMs(1),
};

/** Tens of milliseconds of work, so that no row stays locked for long. */
const CLEANUP_BATCH = 1000;
const MAX_PAGE = 1000;
const CURSOR = /^(\d{1,16})\.([\w-]+)$/;

/** Keeps records in PostgreSQL, through the app's own pool. */
export class PostgresBackend implements IdempotencyBackend {
  readonly transactions: Transactions & { storeTimeoutMs: number };
  private readonly names: Names;
  private readonly queue: BatchQueue;
  /** Set from `start` until `stop`. */
  private nextCleanUp: Timer | undefined;
  private cleaning: Promise<void> | undefined;

  constructor(private readonly options: PostgresBackendOptions) {
    // Checked first, because checkOptions would print the password of a URL, or name a pool's field.
    if (!isPool(options?.pool)) {
      throw new TypeError(
        "PostgresBackend needs a pool: new PostgresBackend({ pool }). The pool must be a Pool of the package 'pg', not a Client or a connection string.",
      );
    }
    checkOptions('PostgresBackend', options, CHECKS);
    const { pool, schema, table } = options;
    surviveBrokenConnections(pool);
    this.names = new Names(schema, table);
    this.queue = new BatchQueue(pool, this.names.of('batch'));
    this.transactions = new PostgresTransactions(options, this.names, this.queue);
  }

  async start({ storeTimeoutMs, warn }: BackendContext): Promise<void> {
    const { pool, migrate = true } = this.options;
    this.useTimeout(storeTimeoutMs);
    this.queue.stopped = false;
    const warning = await prepareSchema(pool, this.names, migrate);
    if (warning) warn(warning);
    if (!this.nextCleanUp) this.scheduleCleanUp(warn);
  }

  /** The one part of `start` that the command needs, which must neither migrate nor clean up. */
  protected useTimeout(storeTimeoutMs: number): void {
    this.transactions.storeTimeoutMs = storeTimeoutMs;
    this.queue.patienceMs = Math.max(this.queue.patienceMs, storeTimeoutMs);
  }

  async stop(): Promise<void> {
    clock.cancel(this.nextCleanUp);
    this.nextCleanUp = undefined;
    this.queue.stopped = true;
    await this.cleaning;
  }

  async claim(claim: Claim): Promise<StoredRecord | undefined> {
    const bytes = Buffer.from(claim.label);
    const answer = await this.queue.ask({ action: 'claim', bytes, ...claim });
    return answer === 'yes' ? undefined : decodeRecord(answer);
  }

  async read(id: string): Promise<StoredRecord | undefined> {
    const answer = await this.queue.ask({ action: 'read', id });
    return answer === 'no' ? undefined : decodeRecord(answer);
  }

  renew(id: string, owner: string, leaseMs: number): Promise<boolean> {
    return this.write({ action: 'renew', id, owner, leaseMs });
  }

  append(id: string, owner: string, to: string, leaseMs: number, text: string): Promise<boolean> {
    const bytes = Buffer.from(text);
    return this.write({ action: 'append', id, owner, newOwner: to, leaseMs, bytes });
  }

  finish(id: string, owner: string, result: Buffer, restartTtl = false): Promise<boolean> {
    return this.write({ action: restartTtl ? 'finish_anew' : 'finish', id, owner, bytes: result });
  }

  release(id: string, owner: string): Promise<boolean> {
    return this.write({ action: 'release', id, owner });
  }

  takeOver(id: string, from: string, to: string, leaseMs: number): Promise<boolean> {
    return this.write({ action: 'take', id, owner: from, newOwner: to, leaseMs });
  }

  resolve(id: string, revision: Revision, replacement?: Replacement): Promise<boolean> {
    const { owner, finished } = revision;
    const item: Item = { action: finished ? 'replace' : 'resolve', id, owner };
    if (!replacement) return this.write(item);
    const { owner: newOwner, ttlMs, result: bytes } = replacement;
    return this.write({ ...item, newOwner, ttlMs, bytes });
  }

  async listLapsed(wanted: number, cursor = '0.0'): Promise<LapsedPage> {
    const [, afterMs, id = ''] = parseCursor(cursor, CURSOR);
    const limit = Math.min(wanted, MAX_PAGE);
    const answer = await this.queue.ask({ action: 'page', id, afterMs, limit });
    const rows = answer === '' ? [] : answer.split('|').map((row) => row.split(' '));
    const records = rows.map(([, record]) => decodeRecord(record!) as UnfinishedRecord);
    const labelBytes = records.reduce((sum, { label }) => sum + Buffer.byteLength(label), 0);
    const isFull = rows.length === limit || labelBytes >= FULL_PAGE_BYTES;
    return isFull ? { records, cursor: rows.at(-1)![0] } : { records };
  }

  private async write(item: Item): Promise<boolean> {
    return (await this.queue.ask(item)) === 'yes';
  }

  private scheduleCleanUp(warn: BackendContext['warn']): void {
    const cleanUp = (): void => {
      this.cleaning ??= this.sweep('0', warn).finally(() => (this.cleaning = undefined));
      this.scheduleCleanUp(warn);
    };
    this.nextCleanUp = clock.after(this.options.cleanupIntervalMs ?? 60_000, cleanUp).unref();
  }

  private async sweep(afterMs: string, warn: BackendContext['warn']): Promise<void> {
    try {
      const item: Item = { action: 'sweep', id: '', afterMs, limit: CLEANUP_BATCH };
      const [deleted, reachedMs] = (await this.queue.ask(item)).split(',');
      if (Number(deleted) === CLEANUP_BATCH && this.nextCleanUp) await this.sweep(reachedMs!, warn);
    } catch (error) {
      warn(`Could not delete expired records: ${JSON.stringify(messageOf(error))}`);
    }
  }
}
