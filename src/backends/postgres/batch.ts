import type { PoolClient, QueryResult } from 'pg';
import type { StoredRecord } from '../../core/backend.js';
import type { Call as CallOf } from '../shared/batch-queue.js';
import { refuse } from '../shared/waiting-calls.js';
import { answerTo, headOf } from './answers.js';
import { ownStatement } from './connection.js';
import { codeOf, explained } from './errors.js';
import { encodeBatch, encodeItem, isClaim, isCommonWrite, isRead, rankOf } from './items.js';
import type { Item } from './items.js';
import { ANSWER_ROOM_BYTES } from './routines.js';
import { confirmed } from './slow-commits.js';

export interface Call extends CallOf<Item> {
  /** Set once it has been sent. Its record may be locked, and only the batch procedure never waits. */
  readonly isRetry?: boolean;
}

/** The statements that call the two procedures. */
export type Statements = Readonly<Record<'single' | 'batch', string>>;

/** Lock not available, and deadlock. */
const LOCK_ERRORS = /^(55P03|40P01)$/;
/** Bad data, a broken constraint, a limit of the server, or a trigger's own error. */
const ITEM_ERRORS = /^(22|23|54|P0)\w{3}$/;
/** A read-only server, a full disk, or a missing right or object. Reading may still work. */
const REFUSALS = /^(25006|53100|3F000|42\w{3})$/;

/** The connection is in a transaction of the app's, which is open or has failed. */
const LEFT_OPEN = /^(2D000|25P02)$/;

/** Any claim of the batch may be the one that met a lock, and would hold up the next batch too. */
function withoutWaiting(call: Call): Call {
  const item = call.operation;
  return item.action === 'claim' ? { ...call, operation: { ...item, action: 'try_claim' } } : call;
}

/** A claim that cannot be written can still find another attempt's record. */
function asRead(claim: Call, writeError: unknown): Call {
  const resolve = (record: unknown): void => {
    if (!record) refuse(claim, writeError);
    else if ((record as StoredRecord).owner === claim.operation.owner) claim.reject(writeError);
    else claim.resolve(record);
  };
  return { ...claim, operation: { ...claim.operation, action: 'read' }, resolve };
}

/** Many replays of one large result need no copy each from the server. */
function sharedAnswer(item: Item, calls: Call[], answers: string[]): string | undefined {
  if (!isClaim(item) && item.action !== 'read') return undefined;
  return answers.find((answer, index) => {
    if (calls[index]!.operation.id !== item.id) return false;
    const { state, owner } = headOf(answer);
    return state === 'finished' && owner !== item.owner;
  });
}

/** Calls that go to the server as one statement. */
export class Batch {
  /** The calls that have gone back to the queue, and are no longer this batch's to reject. */
  private retried: Set<Call['reject']> | undefined;

  constructor(
    private readonly client: PoolClient,
    private readonly statements: Statements,
    private readonly calls: Call[],
    /** Takes a call that must be sent again: at once, or after a pause if its record is locked. */
    private readonly requeue: (call: Call, isLocked: boolean) => void,
  ) {}

  /** Rejects if the connection should not be used again. Some calls may then have no answer. */
  async send(calls = this.calls): Promise<void> {
    let answers: string;
    try {
      const { rows } = await confirmed(this.client, this.query(calls));
      answers = rows[0]!.answers;
    } catch (error) {
      return this.recover(calls, error);
    }
    this.deliver(calls, answers.split(';'), answers.length > ANSWER_ROOM_BYTES);
  }

  /** Rejects the calls that have no answer yet, or those of them that `picks` wants. */
  reject(error: unknown, picks: (call: Call) => boolean = () => true): void {
    for (const call of this.calls) {
      if (picks(call) && !this.retried?.has(call.reject)) call.reject(error);
    }
  }

  /** Puts `calls` in the order of their answers. */
  private query(calls: Call[]): Promise<QueryResult<{ answers: string }>> {
    const { client, statements } = this;
    const { operation: first, isRetry } = calls[0]!;
    if (calls.length === 1 && isCommonWrite(first) && !isRetry) {
      const values = [encodeItem(first, 0), first.bytes];
      return client.query(ownStatement(client, statements.single), values);
    }
    calls.sort((a, b) => rankOf(a.operation) - rankOf(b.operation));
    const values = encodeBatch(calls.map((call) => call.operation));
    return client.query(ownStatement(client, statements.batch), values);
  }

  private deliver(calls: Call[], answers: string[], isFull: boolean): void {
    for (const [index, call] of calls.entries()) {
      let answer = answers[index]!;
      if (answer === 'busy' && isFull)
        answer = sharedAnswer(call.operation, calls, answers) ?? answer;
      if (answer === 'busy') this.retry({ ...call, mayHaveWritten: true }, !isFull);
      else call.resolve(answerTo(call.operation, answer));
    }
  }

  private retry(call: Call, isLocked: boolean): void {
    (this.retried ??= new Set()).add(call.reject);
    this.requeue({ ...call, isRetry: true }, isLocked);
  }

  /** After each error that is handled here, the server has undone the whole statement. */
  private async recover(calls: Call[], error: unknown): Promise<void> {
    const code = codeOf(error);
    if (LOCK_ERRORS.test(code)) {
      return calls.forEach((call) => this.retry(withoutWaiting(call), true));
    }
    if (ITEM_ERRORS.test(code)) {
      if (calls.length === 1) return refuse(calls[0]!, error);
      await this.send(calls.slice(0, calls.length >> 1));
      return this.send(calls.slice(calls.length >> 1));
    }
    if (LEFT_OPEN.test(code)) {
      for (const call of calls) {
        if (call.isRetry) refuse(call, explained(error));
        else this.retry(call, false);
      }
      // Closing the connection rolls that transaction back.
      throw error;
    }
    if (!REFUSALS.test(code)) throw error;
    await this.sendReadsOf(calls, explained(error));
    // Only a new connection leaves a primary that was demoted.
    throw error;
  }

  private async sendReadsOf(calls: Call[], refusal: unknown): Promise<void> {
    const hadWrites = !calls.every(({ operation }) => isRead(operation));
    const reads: Call[] = [];
    for (const call of calls) {
      if (isClaim(call.operation)) reads.push(asRead(call, refusal));
      else if (hadWrites && isRead(call.operation)) reads.push(call);
      else refuse(call, refusal);
    }
    if (reads.length > 0) await this.send(reads);
  }
}
