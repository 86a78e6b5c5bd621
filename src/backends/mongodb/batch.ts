import { decide, recordOf } from '../shared/record-rules.js';
import { confirmation, prepareChange, type Change } from './change.js';
import { isSameRevision, unchanged, type State, type View } from './documents.js';
import type { Records } from './records.js';
import type { Call, Sender } from './sender.js';

/** A call, and its record as it was read. */
interface Seen {
  readonly call: Call;
  readonly record: View | undefined;
}

const LOST_PARTS =
  "A record's label or result has lost parts. Its two collections must be dropped or restored together.";

/** What a method resolves to if it has counted, or not. */
const answerOf = ({ operation }: Call, counted: boolean): boolean | undefined =>
  operation.action === 'claim' || operation.action === 'read' ? undefined : counted;

/** Calls that read their records together, decide, and write if the record is unchanged, or else start again. */
export class Batch {
  private readonly records: Records;
  private readonly insertions: (Seen & Change)[] = [];
  private readonly changes: (Seen & Change)[] = [];
  private readonly deletions: Seen[] = [];
  private readonly repeats: Seen[] = [];
  private readonly refusals: Seen[] = [];
  /** The records that this batch changes. A second change of one would be sure to miss. */
  private readonly changedIds = new Set<string>();

  constructor(private readonly sender: Sender) {
    this.records = sender.records;
  }

  async send(calls: Call[]): Promise<void> {
    const { records } = this;
    const [found, now] = await Promise.all([
      records.read(calls.map(({ operation }) => operation.id)),
      // A record comes with the time. Only a claim that finds none needs it besides.
      calls.some(({ operation }) => operation.action === 'claim') ? records.commands.now() : 0,
    ]);
    const plan = (call: Call): Promise<void> => {
      const record = found.get(call.operation.id);
      return this.sender.attempt([call], () => this.plan({ call, record }, record?.now ?? now));
    };
    await Promise.all(calls.map(plan));

    const { insertions, changes, deletions, repeats, refusals } = this;
    await Promise.all([
      this.together(insertions, (group) => this.insert(group)),
      this.together(changes, (group) => this.change(group)),
      this.together(deletions, (group) => this.delete(group)),
      this.together(repeats, (group) => this.confirmRepeats(group)),
      // Those that should match, and those that should not, are counted apart.
      ...[true, false].map((exists) => {
        const alike = refusals.filter(({ record }) => Boolean(record) === exists);
        return this.together(alike, (group) => this.confirmRefusals(group, exists));
      }),
    ]);
  }

  private together<T extends Seen>(group: T[], send: (group: T[]) => Promise<void>): Promise<void> {
    return this.sender.attempt(callsOf(group), () => send(group));
  }

  private async plan(seen: Seen, now: number): Promise<void> {
    const { call, record } = seen;
    const { operation, writeError } = call;
    const { records } = this;
    if (record?.pending && record.pending.receipt === operation.transaction?.receipt) {
      return call.resolve(record);
    }
    const state = record?.state;
    const decision = decide(operation, state, now);

    if (decision.step === 'show') return this.show(call, state!, now);
    if (operation.action === 'read') return call.resolve(undefined);
    // The error may have been another claim's, so each tries once more by itself.
    if (writeError && !call.goesAlone) return this.sender.againAlone(call);
    if (record?.isUndecided) return this.settleFirst(call, record);
    if (decision.step === 'refuse' || decision.step === 'repeat') {
      // A transaction must not commit on the strength of an earlier save.
      const counts = decision.step === 'repeat' && !operation.transaction;
      return void (counts ? this.repeats : this.refusals).push(seen);
    }
    if (this.changedIds.has(operation.id)) return this.sender.again(call);
    this.changedIds.add(operation.id);
    if (decision.step === 'delete') return void this.deletions.push(seen);
    const change = await prepareChange(records.parts, operation, decision, record, now);
    (record ? this.changes : this.insertions).push({ ...seen, ...change });
  }

  private async show(call: Call, state: State, now: number): Promise<void> {
    const content = await this.records.parts.load(state);
    if (content) return call.resolve(recordOf(state, content, now));
    if (call.missedPart === state.lastPart) throw new Error(LOST_PARTS);
    call.missedPart = state.lastPart;
    this.sender.again(call);
  }

  /** The batch does not wait for this, and a takeover does not wait for an open transaction. */
  private settleFirst(call: Call, record: View): void {
    void this.sender.attempt([call], async () => {
      const isSettled = await this.records.settle(record);
      if (!isSettled && call.operation.action === 'takeOver') call.resolve(false);
      else this.sender.again(call, !isSettled);
    });
  }

  private async insert(group: (Seen & Change)[]): Promise<void> {
    const { commands, collection } = this.records;
    const documents = group.map(({ after }) => after);
    const taken = await this.sender.writing(callsOf(group), commands.insert(collection, documents));
    for (const [index, { call }] of group.entries()) {
      if (taken.has(index)) this.sender.again(call);
      else call.resolve(undefined);
    }
  }

  private async change(group: (Seen & Change)[]): Promise<void> {
    const statements = group.map(({ filter, after }) => ({ q: filter, u: after }));
    const { n } = await this.sender.update(callsOf(group), statements);
    const landed = await this.whichMatched(group, n, ({ after }, now) =>
      isSameRevision(now, after),
    );
    const answer = async (change: Seen & Change): Promise<void> => {
      const { call, record, after } = change;
      if (!landed.has(change)) return this.sender.again(call);
      await this.records.parts.discard(record!.state, after);
      call.resolve(after.pending ? after : answerOf(call, true));
    };
    await Promise.all(group.map(answer));
  }

  private async delete(group: Seen[]): Promise<void> {
    const { commands, collection, parts } = this.records;
    const filters = group.map(({ record }) => unchanged(record!));
    const count = await this.sender.writing(callsOf(group), commands.delete(collection, filters));
    const isGone = ({ record }: Seen, now?: View): boolean => now?.claimedAt !== record!.claimedAt;
    const deleted = await this.whichMatched(group, count, isGone);
    const answer = async (seen: Seen): Promise<void> => {
      if (!deleted.has(seen)) return this.sender.again(seen.call);
      await parts.discard(seen.record!.state);
      seen.call.resolve(true);
    };
    await Promise.all(group.map(answer));
  }

  /** A standalone server shows a write before it is in the journal. Any durable write waits for that. */
  private async confirmRepeats(group: Seen[]): Promise<void> {
    const { commands, collection } = this.records;
    await commands.update(collection, [confirmation(group[0]!.record!._id, undefined)]);
    for (const { call } of group) call.resolve(answerOf(call, true));
  }

  /** What was read may be behind, as just after an election. A write meets the latest state. */
  private async confirmRefusals(group: Seen[], exists: boolean): Promise<void> {
    const { commands, collection } = this.records;
    const statements = group.map(({ call, record }) => confirmation(call.operation.id, record));
    const { n } = await commands.update(collection, statements);
    const isAsRead = ({ record }: Seen, now?: View): boolean => isSameRevision(now, record);
    const confirmed = await this.whichMatched(group, exists ? n : group.length - n, isAsRead);
    for (const seen of group) {
      if (confirmed.has(seen)) seen.call.resolve(answerOf(seen.call, false));
      else this.sender.again(seen.call);
    }
  }

  /** The server tells how many statements have matched. Only the records tell which. */
  private async whichMatched<T extends Seen>(
    group: T[],
    count: number,
    hasMatched: (seen: T, now: View | undefined) => boolean,
  ): Promise<Set<T>> {
    if (count === 0) return new Set();
    if (count === group.length) return new Set(group);
    const found = await this.records.read(group.map(({ call }) => call.operation.id));
    return new Set(group.filter((seen) => hasMatched(seen, found.get(seen.call.operation.id))));
  }
}

const callsOf = (group: Seen[]): Call[] => group.map(({ call }) => call);
