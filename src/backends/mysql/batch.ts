import type { Claim } from '../../core/backend.js';
import type { Call } from '../shared/batch-queue.js';
import { sizeOf, type Operation, type RecordOperation } from '../shared/operations.js';
import { decide, recordOf } from '../shared/record-rules.js';
import { refuse } from '../shared/waiting-calls.js';
import { isDuplicate, isLockError, isRefusal, wasUndone } from './errors.js';
import { listLapsed } from './listing.js';
import { deleteParts, insertParts, MAX_TAIL_BYTES, readContent } from './parts.js';
import { readRows, type Row } from './rows.js';
import type { Session } from './session.js';
import { idIn, inStatements, type Identified, type Prepared } from './sql.js';
import { changeOf, claimAlone, finishAlone, finishRecords, insertClaims } from './statements.js';
import { updateRecords, type Change, type Finish } from './statements.js';
import { sweep } from './sweep.js';
import type { Tables } from './tables.js';

/** What one statement needs to know of a call. */
type Job<Given> = Given & Identified & { readonly call: Call };
/** Writes the rows of all of the jobs, or of none. */
type Statement<Given> = (tables: Tables, jobs: readonly Given[]) => string;

/** Each kind of write for the records that a read has found, with one write at most for each id. */
interface Plan {
  readonly inserts: Job<Claim>[];
  readonly updates: Job<Change>[];
  /** Calls that are answered with a record that has parts. */
  readonly longReads: Map<Row, Call[]>;
}

const isShortFinish = (operation: Operation): operation is Finish =>
  operation.action === 'finish' && operation.result.length <= MAX_TAIL_BYTES;

/** Whether an update adds parts, or makes some useless. */
const hasParts = ({ row, content }: Change): boolean =>
  Boolean(content && (content.newParts.length > 0 || content.chain !== row.chain));

/**
 * Calls that share a connection, and their statements where they can. A plain finish and a lone
 * claim are written at once. Everything else is read, decided, and written if it is unchanged.
 */
export class Batch {
  /** Set once the server has refused to write. */
  refusal: unknown;
  /** The calls that have no answer, and have not gone back to the queue. */
  private readonly open: Set<Call>;

  constructor(
    private readonly session: Session,
    private readonly tables: Tables,
    calls: Call[],
    /** Takes a call that must be sent again after a pause. */
    private readonly requeue: (call: Call) => void,
  ) {
    this.open = new Set(calls);
  }

  /** Rejects if the connection should not be used again. Some calls may then have no answer. */
  async send(): Promise<void> {
    if (this.open.size > 1) await this.finishTogether();
    if (this.open.size === 1) await this.writeAlone();
    for (let calls = this.openOnRecords(); calls.length > 0; calls = this.openOnRecords()) {
      await this.carryOut(await this.plan(calls));
    }
    for (const call of this.open) await this.listOrSweep(call);
  }

  /** Removes the calls that have no answer yet, or those of them that `picks` wants. */
  takeOpen(picks: (call: Call) => boolean = () => true): Call[] {
    return [...this.open].filter((call) => picks(call) && this.open.delete(call));
  }

  private openOnRecords(): Call[] {
    return [...this.open].filter(({ operation }) => 'id' in operation);
  }

  /** If the statement writes nothing, the call stays open, and a read finds out why. */
  private async writeAlone(): Promise<void> {
    const [call] = this.open;
    const { operation } = call!;
    let statement: Prepared;
    if (operation.action === 'claim') statement = claimAlone(this.tables, operation);
    else if (isShortFinish(operation)) statement = finishAlone(this.tables, operation);
    else return;
    try {
      if (await this.session.write(statement)) this.succeed(call!);
    } catch (error) {
      if (!wasUndone(error)) throw error;
    }
  }

  private async finishTogether(): Promise<void> {
    const jobs = new Map<string, Job<Finish>>();
    for (const call of this.open) {
      const { operation } = call;
      if (!isShortFinish(operation) || jobs.has(operation.id)) continue;
      jobs.set(operation.id, { ...operation, call });
    }
    await this.writeAll([...jobs.values()], finishRecords, ({ result }) => result.length);
  }

  /** Reads the calls' records, and answers those that need nothing more. */
  private async plan(calls: Call[]): Promise<Plan> {
    const operations = calls.map(({ operation }) => operation as RecordOperation);
    const from = `${this.tables.records} WHERE ${idIn(operations)} LIMIT ${calls.length}`;
    const rows = new Map((await readRows(this.session, from)).map((row) => [row.id, row]));
    const plan: Plan = { inserts: [], updates: [], longReads: new Map() };
    const taken = new Set<string>();

    for (const [index, call] of calls.entries()) {
      const operation = operations[index]!;
      const row = rows.get(operation.id);
      const decision = decide(operation, row?.head, row?.now ?? 0);
      if (decision.step === 'refuse') {
        this.answer(call, operation.action === 'read' ? undefined : false);
      } else if (decision.step === 'show') {
        if (row!.chain === 0) this.answer(call, recordOf(row!.head, row!.tail, row!.now));
        else plan.longReads.set(row!, [...(plan.longReads.get(row!) ?? []), call]);
      } else if (!taken.has(operation.id)) {
        taken.add(operation.id);
        if (!row) plan.inserts.push({ ...(operation as Claim), call });
        else {
          const isByOwner = operation.action === 'finish' || operation.action === 'append';
          const ignoresLease = isByOwner && decision.step !== 'repeat';
          plan.updates.push({ ...changeOf(row, decision), ignoresLease, call });
        }
      }
    }
    return plan;
  }

  /** A call whose write does not count stays open, and the next plan decides anew. */
  private async carryOut({ inserts, updates, longReads }: Plan): Promise<void> {
    const short = updates.filter((job) => !hasParts(job));
    await this.writeAll(short, updateRecords, ({ content }) => content?.tail.length ?? 0);
    // A character of a label takes up to three bytes.
    await this.writeAll(inserts, insertClaims, ({ call }) => 3 * sizeOf(call.operation));
    for (const job of updates.filter(hasParts)) await this.writeWithParts(job);
    for (const [row, calls] of longReads) await this.readLong(row, calls);
  }

  private async writeAll<Given>(
    jobs: Job<Given>[],
    statement: Statement<Job<Given>>,
    bytesOf: (job: Job<Given>) => number,
  ): Promise<void> {
    // In the order of their keys, two statements that wait for each other cannot deadlock.
    jobs.sort((a, b) => (a.id < b.id ? -1 : 1));
    for (const group of inStatements(jobs, bytesOf)) await this.write(group, statement);
  }

  private async write<Given>(jobs: Job<Given>[], statement: Statement<Job<Given>>): Promise<void> {
    try {
      const written = await this.session.write(statement(this.tables, jobs));
      if (written > 0) jobs.forEach(({ call }) => this.succeed(call));
    } catch (error) {
      if (!wasUndone(error)) throw error;
      // Another process has claimed one of the ids since the read.
      if (isDuplicate(error) && statement === (insertClaims as unknown)) return;
      if (jobs.length === 1 || isRefusal(error)) {
        return jobs.forEach(({ call }) => this.fail(call, error));
      }
      await this.write(jobs.slice(0, jobs.length >> 1), statement);
      await this.write(jobs.slice(jobs.length >> 1), statement);
    }
  }

  /** Goes alone, because which parts are useless afterwards depends on whether it counts. */
  private async writeWithParts(job: Job<Change>): Promise<void> {
    const { session, tables } = this;
    const { id, row, head, content, call } = job;
    let counts = false;
    try {
      for (const sql of content ? insertParts(tables, id, head, content) : []) {
        await session.write(sql);
      }
      counts = (await session.write(updateRecords(tables, [job]))) === 1;
    } catch (error) {
      if (!wasUndone(error)) throw error;
      this.fail(call, error);
    }
    if (counts && row.chain !== 0 && row.chain !== content?.chain) {
      await this.tidy(deleteParts(tables, id, row.chain));
    } else if (!counts && content?.newParts.length) {
      await this.tidy(deleteParts(tables, id, content.chain, content.newParts));
    }
    if (counts) this.succeed(call);
  }

  /** Deletes parts that no record needs. Any that this misses go with the clean-up. */
  private async tidy(sql: string): Promise<void> {
    await this.session.write(sql).catch((error: unknown) => {
      if (!wasUndone(error)) throw error;
    });
  }

  /** Many replays of one large result need no copy each from the server. */
  private async readLong(row: Row, calls: Call[]): Promise<void> {
    const { session, tables } = this;
    const content = await readContent(session, tables, row);
    if (content) {
      return calls.forEach((call) => this.answer(call, recordOf(row.head, content, row.now)));
    }
    const [again] = await readRows(session, `${tables.records} WHERE ${idIn([row])} LIMIT 1`);
    if (again?.chain !== row.chain) return;
    const lost = new Error(
      `The record ${row.id} has lost rows of ${tables.parts}. Restore them, or delete the record's row from ${tables.records} to let its key run again.`,
    );
    calls.forEach((call) => this.fail(call, lost));
  }

  private async listOrSweep(call: Call): Promise<void> {
    const { session, tables } = this;
    const { operation } = call;
    if (operation.action === 'list') {
      this.answer(call, await listLapsed(session, tables, operation.after, operation.limit));
    } else if (operation.action === 'sweep') {
      this.answer(call, await sweep(session, tables, operation.fromMs, operation.limit));
    }
  }

  private answer(call: Call, answer: unknown): void {
    if (this.open.delete(call)) call.resolve(answer);
  }

  private succeed(call: Call): void {
    this.answer(call, call.operation.action === 'claim' ? undefined : true);
  }

  /** For an error after which the server has undone the statement. */
  private fail(call: Call, error: unknown): void {
    if (isRefusal(error)) this.refusal = error;
    if (!this.open.delete(call)) return;
    // Alone, so that it fails no other batch's statement while the lock lasts.
    if (isLockError(error)) this.requeue({ ...call, goesAlone: true });
    else refuse(call, error);
  }
}
