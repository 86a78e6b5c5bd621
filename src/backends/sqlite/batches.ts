import { clock } from '../../core/clock.js';
import { BatchQueue, type Call } from '../shared/batch-queue.js';
import type { Answer, Operation } from '../shared/operations.js';
import { refuse } from '../shared/waiting-calls.js';
import { CommitInDoubt, type Connection } from './connection.js';
import { explained, isBusy } from './errors.js';
import { LeaseFiles } from './lease-files.js';
import { Pace } from './pace.js';
import { NEEDS_WRITE, Records, statementsFor, type Statements } from './records.js';
import type { Schema } from './schema.js';

/** A blocked call is refused just before its caller's timeout, so that the log gets the reason. */
const SHARE_OF_TIMEOUT = 0.9;

/** The calls of a batch that met a busy database. */
type Blocked = Map<Call, unknown>;

/** There is one connection and it is always there, so a batch needs none of its own. */
function queueFor(send: (calls: Call[]) => Promise<void>): BatchQueue<Operation, true> {
  return new BatchQueue<Operation, true>({
    server: 'SQLite',
    poolSize: 1,
    isExhausted: () => false,
    connect: async () => true,
    release: () => undefined,
    send: (_, calls) => send(calls),
  });
}

/** Carries out the calls of one turn: first those that a read answers, then the rest in one commit. */
export class Batches {
  private readonly fresh = queueFor((calls) => this.sendFresh(calls));
  /** Calls that met a busy database wait apart, so that they hold up no replay. */
  private readonly blocked = queueFor((calls) => this.sendAgain(calls));
  private readonly pace = new Pace();
  private readonly needsWrite = new WeakSet<Call>();
  private readonly sql: Statements;
  private readonly leases: LeaseFiles;
  /** Whether the last claim was of a new key. */
  private expectsNewKeys = false;
  private maxWaitMs = this.blocked.patienceMs * SHARE_OF_TIMEOUT;

  constructor(
    private readonly connection: Connection,
    schema: Schema,
  ) {
    this.sql = statementsFor(schema);
    this.leases = new LeaseFiles(connection, schema.table);
  }

  useTimeout(storeTimeoutMs: number): void {
    this.fresh.useTimeout(storeTimeoutMs);
    this.blocked.useTimeout(storeTimeoutMs);
    this.maxWaitMs = storeTimeoutMs * SHARE_OF_TIMEOUT;
  }

  ask(operation: Operation): Promise<unknown> {
    return this.fresh.ask(operation);
  }

  private async sendFresh(calls: Call[]): Promise<void> {
    await this.pace.giveWay();
    if (this.expectsNewKeys && this.writeAtOnce(calls)) return;
    const blocked = this.send(calls, 0);
    this.lookBeside(blocked);
    this.keepWaiting(blocked);
  }

  /** Saves the read, which new keys do not need. False if the calls must go the usual way. */
  private writeAtOnce(calls: Call[]): boolean {
    if (!calls.every((call) => call.urgent || call.operation.action === 'claim')) return false;
    try {
      this.write(calls, 0);
    } catch (error) {
      if (!(error instanceof CommitInDoubt)) return false;
      for (const call of calls) call.reject(error);
    }
    return true;
  }

  private async sendAgain(calls: Call[]): Promise<void> {
    const askedAt = Math.min(...calls.map((call) => call.askedAt));
    const blocked = this.pace.try(askedAt, (holdMs) => this.send(calls, holdMs));
    this.keepWaiting(blocked);
    if (blocked.size > 0) await this.pace.pause();
  }

  private send(calls: Call[], holdMs: number): Blocked {
    const blocked: Blocked = new Map();
    const reads = calls.filter((call) => this.isRead(call));
    const writes = calls.filter((call) => !this.isRead(call));
    this.attempt(reads, blocked, (some) =>
      writes.push(...this.look(this.connection, some, holdMs)),
    );
    this.attempt(writes, blocked, (some) => this.write(some, holdMs));
    return blocked;
  }

  /** Whether a read may answer the call, as it does a claim that turns out to be a replay. */
  private isRead(call: Call): boolean {
    return !call.urgent && !this.needsWrite.has(call);
  }

  /** `transact` settles all of its calls, or throws and settles none. */
  private attempt(calls: Call[], blocked: Blocked, transact: (calls: Call[]) => unknown): void {
    if (calls.length === 0) return;
    try {
      transact(calls);
    } catch (error) {
      for (const call of calls) {
        if (isBusy(error)) blocked.set(call, error);
        else if (error instanceof CommitInDoubt) call.reject(error);
        else if (calls.length === 1) refuse(call, explained(error));
        else this.attempt([call], blocked, transact);
      }
    }
  }

  /** Answers what a read can answer, and returns the calls that need a write. */
  private look(connection: Connection, calls: Call[], holdMs: number): Call[] {
    const answers = connection.read(holdMs, () => {
      const records = new Records(connection, this.sql, this.leases);
      return answersTo(calls, records, (operation) => records.look(operation));
    });
    const writes = calls.filter((call) => answers.get(call) === NEEDS_WRITE);
    for (const call of calls) {
      if (answers.get(call) === NEEDS_WRITE) this.needsWrite.add(call);
      else this.settle(call, answers);
    }
    return writes;
  }

  /** While the app's transaction has the connection, replays and duplicates go by another one. */
  private lookBeside(blocked: Blocked): void {
    const reads = Array.from(blocked.keys()).filter((call) => this.isRead(call));
    try {
      if (reads.length > 0) this.connection.beside((reader) => this.look(reader, reads, 0));
    } catch {
      // The file is locked, encrypted or in memory. The calls wait for the app's connection.
      return;
    }
    for (const call of reads) {
      if (this.isRead(call)) blocked.delete(call);
    }
  }

  private write(calls: Call[], holdMs: number): void {
    const beganAt = clock.now();
    const { answers, written, now } = this.connection.write(holdMs, () => {
      const records = new Records(this.connection, this.sql, this.leases);
      const { written, now } = records;
      return { written, now, answers: answersTo(calls, records, (it) => records.perform(it)) };
    });
    this.pace.committed(beganAt);
    for (const operation of written) this.leases.follow(operation, now);
    for (const call of calls) this.settle(call, answers);
  }

  private settle(call: Call, answers: Map<Call, unknown>): void {
    if (!answers.has(call)) return this.fresh.retry(call, false);
    if (call.operation.action === 'claim') this.expectsNewKeys = !answers.get(call);
    call.resolve(answers.get(call));
  }

  private keepWaiting(blocked: Blocked): void {
    for (const [call, error] of blocked) {
      if (this.leases.standIn(call.operation)) call.resolve(true);
      else if (clock.now() - call.askedAt >= this.maxWaitMs) refuse(call, explained(error));
      else this.blocked.retry(call, false);
    }
  }
}

/** Leaves out the calls that come after the transaction is full. */
function answersTo(
  calls: Call[],
  records: Records,
  answer: (operation: Operation) => Answer | typeof NEEDS_WRITE,
): Map<Call, unknown> {
  const answers = new Map<Call, unknown>();
  for (const call of calls) {
    if (!records.isFull) answers.set(call, answer(call.operation));
  }
  return answers;
}
