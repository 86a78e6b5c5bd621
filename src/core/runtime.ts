import { FORMAT_VERSION, type IdempotencyBackend, type StoredRecord } from './backend.js';
import type { Call } from './call.js';
import { Claims } from './claims.js';
import { clock, sleep } from './clock.js';
import { Deadlines } from './deadlines.js';
import { Events, messageOf, type IdempotencyEventType, type Log } from './events.js';
import { Keyring } from './format/keyring.js';
import { decodeResult, encodeResult, type Result, type StoredResult } from './format/result.js';
import type { Framework } from './framework.js';
import type { Journal } from './journal.js';
import { oneOf, show } from './option-checks.js';
import { Pacing } from './pacing.js';
import { isolationOf, type Limits, type Policy } from './policy.js';
import { SQL_ISOLATIONS } from './transaction-types.js';
import { RetryQueue, withFewCopies } from './retry-queue.js';
import { Unsettled } from './unsettled.js';

/** Soon enough that a person does not notice, and 40 reads a second for each contested key. */
const POLL_MS = 25;
/** The subject of an event that is about no one record. */
const THE_STORE = { kind: 'service', operation: '', scope: '', key: '', route: '' } as const;

export class UnreadableRecord extends Error {
  constructor(why: string, options?: ErrorOptions) {
    super(`The record cannot be read. ${why}`, options);
  }
}

export function checkVersion({ version }: StoredRecord): void {
  if (version <= FORMAT_VERSION) return;
  throw new UnreadableRecord(
    `It has format ${version}, and this release reads up to ${FORMAT_VERSION}. Upgrade nestjs-idempotency-keys.`,
  );
}

export function checkJournal({ damage }: Journal): void {
  if (damage) throw new UnreadableRecord(damage.message, { cause: damage });
}

/** What all calls on one backend share, from start-up to shutdown. */
export class Runtime {
  readonly events: Events;
  readonly keyring: Keyring;
  readonly retries = new RetryQueue();
  readonly deadlines = new Deadlines();
  readonly pacing = new Pacing();
  readonly claims = new Claims(this);
  readonly unsettled: Unsettled;
  stopped = false;
  /** What the backend last reported as lost, if anything. */
  dataLoss: string | undefined;
  private readonly polls = new Map<string, Promise<StoredRecord | undefined>>();

  constructor(
    readonly backend: IdempotencyBackend,
    readonly limits: Limits,
    readonly framework: Framework,
    log: Log,
  ) {
    this.events = new Events(log);
    this.keyring = new Keyring(limits.encryptionKeys);
    this.unsettled = new Unsettled(limits.shutdownTimeoutMs);
  }

  reportDataLoss(reason: string): void {
    this.dataLoss = reason;
    this.events.emit('dataLost', { subject: THE_STORE, startedAt: clock.now() }, reason);
  }

  checkTransactions(where: string, option: Policy['transaction']): void {
    const { transactions } = this.backend;
    try {
      if (!transactions)
        throw new Error('The backend has none. Use PostgresBackend, MysqlBackend or MongoBackend.');
      transactions.check();
      const isolation = isolationOf(option);
      const level = oneOf(...(transactions.isolations ?? SQL_ISOLATIONS));
      if (isolation !== undefined && !level.accepts(isolation)) {
        throw new Error(
          `On this backend, isolation must be ${level.expected}, but is ${show(isolation)}.`,
        );
      }
    } catch (cause) {
      throw new Error(`${where} asks for a transaction. ${messageOf(cause)}`, { cause });
    }
  }

  /** How long a record lives while it is unfinished. */
  keepMs({ ttlMs }: Policy): number {
    return Math.max(ttlMs, this.limits.keepUnknownMs);
  }

  /** Rejects with `Timeout` if a backend call takes too long. The call itself goes on. */
  inTime<T>(call: Promise<T>): Promise<T> {
    return this.backend.inProcess ? call : this.deadlines.within(this.limits.storeTimeoutMs, call);
  }

  read(id: string): Promise<StoredRecord | undefined> {
    return this.inTime(this.backend.read(id));
  }

  /** Reads the record in a moment. All duplicates that wait for it share that read. */
  poll(id: string): Promise<StoredRecord | undefined> {
    const read = (): Promise<StoredRecord | undefined> =>
      this.read(id).finally(() => this.polls.delete(id));
    if (!this.polls.has(id)) this.polls.set(id, sleep(POLL_MS).then(read));
    return this.polls.get(id)!;
  }

  /**
   * Makes a write that must not be lost. Resolves within `storeTimeoutMs`, and goes on trying in the
   * background if the backend failed. `answered` hears whether the write counted.
   */
  async persist(
    call: Call,
    failureEvent: IdempotencyEventType,
    write: () => Promise<boolean>,
    answered: (counted: boolean) => void = () => undefined,
  ): Promise<void> {
    try {
      answered(await this.inTime(write()));
    } catch (error) {
      this.events.emit(failureEvent, call, error);
      const again = withFewCopies(write);
      const giveUpAt = clock.now() + this.keepMs(call.policy);
      this.retries.add({ run: () => this.inTime(again()).then(answered), giveUpAt });
    }
  }

  pack(id: string, result: Result, policy: Pick<Policy, 'maxResponseBytes' | 'ttlMs'>): Buffer {
    return this.keyring.seal(id, encodeResult(result, policy.maxResponseBytes, policy.ttlMs));
  }

  unpack(id: string, stored: Buffer): StoredResult {
    try {
      return decodeResult(this.keyring.open(id, stored));
    } catch (cause) {
      throw new UnreadableRecord((cause as Error).message, { cause });
    }
  }

  async stop(): Promise<void> {
    await this.unsettled.close();
    const unsaved = this.unsettled.size;
    if (unsaved > 0) {
      this.events.warn(`Shutting down with ${unsaved} attempts unsaved. They may show as unknown.`);
    }
    this.stopped = true;
    this.unsettled.stop();
    this.retries.stop();
    this.claims.stop();
    await this.backend.stop?.();
  }
}
