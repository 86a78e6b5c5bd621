import type { Call as CallOf } from '../shared/batch-queue.js';
import { decide, recordOf } from '../shared/record-rules.js';
import { refuse } from '../shared/waiting-calls.js';
import { confirmation, prepareChange, type Change, type Request } from './change.js';
import { claimStatement, finishStatement, MAX_INLINE_BYTES, unchanged } from './documents.js';
import type { Finish, Found, State } from './documents.js';
import { isFromServer, wroteNothing } from './errors.js';
import type { Records } from './records.js';

export interface Call extends CallOf<Request> {
  mayHaveWritten?: boolean;
  /** Set once the statement for the plain case has been tried. */
  isUnusual?: boolean;
  /** Why a claim could not be written. It can still find another attempt's record. */
  writeError?: unknown;
  /** The last part of a content that could not be loaded. */
  missedPart?: string | null;
}

/** A call, and its record as it was read. */
interface Seen {
  readonly call: Call;
  readonly record: Found | undefined;
}

export interface Outlet {
  /** Takes a call that must be sent again, at once or after a pause. */
  retry(call: Call, afterPause: boolean): void;
  /** Hears of every command that has failed. */
  noteFailure(error: unknown): void;
}

const LOST_PARTS =
  "A record's label or result has lost parts. Its two collections must be dropped or restored together.";

function isPlain({ operation, bytes, isUnusual }: Call, action: 'claim' | 'finish'): boolean {
  if (operation.action !== action || isUnusual || operation.transaction) return false;
  return bytes <= MAX_INLINE_BYTES && !(operation as Finish).restartTtl;
}

/** What a method resolves to if it has counted, or not. */
const answerOf = ({ operation }: Call, counted: boolean): boolean | undefined =>
  operation.action === 'claim' || operation.action === 'read' ? undefined : counted;

/**
 * Calls that go to the server together. Fresh claims take one command, and plain finishes another.
 * The rest read their records, decide, and write if the record is unchanged, or else start again.
 */
export class Batch {
  private readonly changes: (Seen & Change)[] = [];
  private readonly deletions: Seen[] = [];
  private readonly confirmations: (Seen & { counted: boolean })[] = [];
  /** The records that this batch changes. A second change of one would be sure to miss. */
  private readonly changedIds = new Set<string>();

  constructor(
    private readonly records: Records,
    private readonly outlet: Outlet,
  ) {}

  /** Settles each call or has it retried. */
  async send(calls: Call[]): Promise<void> {
    const claims = calls.filter((call) => isPlain(call, 'claim'));
    const finishes = calls.filter((call) => isPlain(call, 'finish'));
    const others = calls.filter((call) => !isPlain(call, 'claim') && !isPlain(call, 'finish'));
    await Promise.all([
      this.attempt(claims, () => this.claim(claims)),
      this.attempt(finishes, () => this.finish(finishes)),
      this.attempt(others, () => this.readAndWrite(others)),
    ]);
  }

  private async attempt(calls: Call[], task: () => Promise<void>): Promise<void> {
    try {
      if (calls.length > 0) await task();
    } catch (error) {
      this.outlet.noteFailure(error);
      for (const call of calls) refuse(call, error);
    }
  }

  /** Sends a write. Unless its error rules that out, the calls may have written from then on. */
  private async writing<T>(calls: Call[], sent: Promise<T>): Promise<T> {
    let mayHaveWritten = true;
    try {
      return await sent;
    } catch (error) {
      mayHaveWritten = !wroteNothing(error);
      throw error;
    } finally {
      for (const call of calls) call.mayHaveWritten ||= mayHaveWritten;
    }
  }

  private update(calls: Call[], statements: object[]): ReturnType<Records['commands']['update']> {
    const { commands, collection } = this.records;
    return this.writing(calls, commands.update(collection, statements));
  }

  private async claim(calls: Call[]): Promise<void> {
    const statements = calls.map(({ operation }) => claimStatement(operation as never));
    const { upserted = [] } = await this.update(calls, statements).catch((error: unknown) => {
      if (!isFromServer(error)) throw error;
      for (const call of calls) call.writeError = error;
      return { upserted: [] };
    });
    const granted = new Set(upserted.map(({ index }) => index));
    for (const [index, call] of calls.entries()) {
      if (granted.has(index)) call.resolve(undefined);
      else this.again(call, false);
    }
  }

  private async finish(calls: Call[]): Promise<void> {
    const statement = finishStatement(calls.map(({ operation }) => operation as Finish));
    const updated = await this.update(calls, [statement]).catch((error: unknown) => {
      if (!isFromServer(error)) throw error;
    });
    for (const call of calls) {
      // The server does not say which have counted. A second look finds those to be repeats.
      if (updated?.nModified === calls.length) call.resolve(true);
      else this.again(call, false);
    }
  }

  private again(call: Call, afterPause = true): void {
    call.isUnusual = true;
    this.outlet.retry(call, afterPause);
  }

  private async readAndWrite(calls: Call[]): Promise<void> {
    const found = await this.records.read(calls.map(({ operation }) => operation.id));
    const plan = (call: Call): Promise<void> =>
      this.attempt([call], () => this.plan({ call, record: found.get(call.operation.id) }));
    await Promise.all(calls.map(plan));

    const { changes, deletions, confirmations } = this;
    await Promise.all([
      this.together(changes, (group) => this.change(group)),
      this.together(deletions, (group) => this.delete(group)),
      // Those that should match, and those that should not, are counted apart.
      ...[true, false].map((exists) => {
        const alike = confirmations.filter(({ record }) => Boolean(record) === exists);
        return this.together(alike, (group) => this.confirm(group, exists));
      }),
    ]);
  }

  private together<T extends Seen>(group: T[], send: (group: T[]) => Promise<void>): Promise<void> {
    return this.attempt(callsOf(group), () => send(group));
  }

  private async plan(seen: Seen): Promise<void> {
    const { call, record } = seen;
    const { operation, writeError } = call;
    const { records } = this;
    if (record?.pending && record.pending.receipt === operation.transaction?.receipt) {
      return call.resolve(record);
    }
    const state = record && (await records.visible(record));
    const needsTime = !record && operation.action === 'claim';
    const now = record?.now ?? (needsTime ? await records.commands.now() : 0);
    const decision = decide(operation, state, now);

    if (decision.step === 'show') return this.show(call, state!, now);
    if (operation.action === 'read') return call.resolve(undefined);
    // The error may have been another claim's, so each tries once more by itself.
    if (writeError && !call.goesAlone) return this.outlet.retry({ ...call, goesAlone: true }, true);
    if (record?.pending) return this.settleFirst(call, record);
    if (decision.step === 'refuse' || decision.step === 'repeat') {
      // What was read may be behind, as just after an election.
      const counted = decision.step === 'repeat' && !operation.transaction;
      return void this.confirmations.push({ ...seen, counted });
    }
    if (this.changedIds.has(operation.id)) return this.again(call);
    this.changedIds.add(operation.id);
    if (decision.step === 'delete') return void this.deletions.push(seen);
    const change = await prepareChange(records.parts, operation, decision, record, now);
    this.changes.push({ ...seen, ...change });
  }

  private async show(call: Call, state: State, now: number): Promise<void> {
    const content = await this.records.parts.load(state);
    if (content) return call.resolve(recordOf(state, content, now));
    if (call.missedPart === state.lastPart) throw new Error(LOST_PARTS);
    call.missedPart = state.lastPart;
    this.again(call);
  }

  /** The batch does not wait for this, and a takeover does not wait for an open transaction. */
  private settleFirst(call: Call, record: Found): void {
    void this.attempt([call], async () => {
      const isSettled = await this.records.settle(record);
      if (!isSettled && call.operation.action === 'takeOver') call.resolve(false);
      else this.again(call, !isSettled);
    });
  }

  private async change(group: (Seen & Change)[]): Promise<void> {
    const statements = group.map(({ statement }) => statement);
    const { n, upserted = [] } = await this.update(callsOf(group), statements);
    const inserted = new Set(upserted.map(({ index }) => index));
    const answer = async (change: Seen & Change, index: number): Promise<void> => {
      const { call, record, after } = change;
      if (record ? n < group.length : !inserted.has(index)) return this.again(call);
      if (record) await this.records.parts.discard(record, after);
      call.resolve(after.pending ? after : answerOf(call, true));
    };
    await Promise.all(group.map(answer));
  }

  private async delete(group: Seen[]): Promise<void> {
    const { commands, collection, parts } = this.records;
    const filters = group.map(({ record }) => unchanged(record!));
    const deleted = await this.writing(callsOf(group), commands.delete(collection, filters));
    // A deletion leaves nothing by which a second try would know that the first has counted.
    const isMixed = deleted > 0 && deleted < group.length;
    const left = isMixed ? await this.records.read(group.map(({ record }) => record!._id)) : null;
    const answer = async ({ call, record }: Seen): Promise<void> => {
      const isLeft = left?.get(record!._id)?.claimedAt === record!.claimedAt;
      if (deleted === 0 || isLeft) return this.again(call);
      await parts.discard(record!);
      call.resolve(true);
    };
    await Promise.all(group.map(answer));
  }

  private async confirm(group: (Seen & { counted: boolean })[], exists: boolean): Promise<void> {
    const { commands, collection } = this.records;
    const statements = group.map(({ call, record }) => confirmation(call.operation.id, record));
    const { n } = await commands.update(collection, statements);
    for (const { call, counted } of group) {
      if (n === (exists ? group.length : 0)) call.resolve(answerOf(call, counted));
      else this.again(call);
    }
  }
}

const callsOf = (group: Seen[]): Call[] => group.map(({ call }) => call);
