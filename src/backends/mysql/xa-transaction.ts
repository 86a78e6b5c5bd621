import { randomUUID } from 'node:crypto';
import { TransactionEscaped, type OpenTransaction } from '../../core/backend.js';
import { messageOf } from '../../core/events.js';
import type { RecordOperation } from '../shared/operations.js';
import { decide } from '../shared/record-rules.js';
import { CANNOT_END } from './end-watch.js';
import { insertParts } from './parts.js';
import { HEAD, rowOf } from './rows.js';
import { SNAPSHOT_ISOLATION, type Variables } from './server-check.js';
import { checkTokens, token } from './sql.js';
import { changeOf, updateLocked } from './statements.js';
import type { Tables } from './tables.js';

export interface XaSettings {
  readonly tables: Tables;
  readonly variables: Variables;
  /** Set if a library has begun a transaction of its own, and will end it. */
  readonly isInLibrary: boolean;
  /** How long the connection may be idle during the work, and between the save and the commit. */
  readonly workMs: number;
  readonly commitMs: number;
}

/** How often the session has sent BEGIN, COMMIT and ROLLBACK, even if the server refused them. */
const ENDS_SO_FAR = `SHOW SESSION STATUS WHERE variable_name IN ('Com_begin', 'Com_commit', 'Com_rollback')`;
const BEFORE_SAVE = 'idempotency_save';
/** The warning that a rollback has left changes in a table without transactions. */
const INCOMPLETE_ROLLBACK = '1196';
const NOT_UNDONE =
  'The work wrote to a table without transactions, such as a MyISAM one, and the rollback has not undone that. Convert the table to InnoDB.';
const NEEDS_TEXT =
  "MySQL cannot begin this transaction through a prepared statement. Make the adapter's query() send text. For Prisma: new PrismaMariaDb(config, { useTextProtocol: true }).";

/** The values in rows of any shape, as text. Libraries differ, and apps set options such as `nestTables`. */
function textsOf(value: unknown): string[] {
  if (value instanceof Uint8Array) return [Buffer.from(value).toString()];
  return value instanceof Object ? Object.values(value).flatMap(textsOf) : [String(value)];
}

/** A process that has stopped cannot give its locks back, so the server does. A shorter limit stays. */
const endWhenIdle = (limitMs: number): string =>
  `wait_timeout = CAST(LEAST(@@wait_timeout, ${Math.ceil(Math.min(limitMs, 2 ** 40) / 1000)}) AS UNSIGNED)`;

/**
 * The statements of one transaction. It is an XA transaction with a one-phase commit, because in
 * such a one the server refuses COMMIT, ROLLBACK, BEGIN and DDL, and every write after a deadlock.
 * So nothing that the work sends can commit its writes without the result.
 */
export class XaTransaction {
  /** Names the transaction, and a lock by which another connection finds its session. */
  readonly name = `'idempotency-${randomUUID()}'`;
  /** Set when the work may send no more. */
  isOver = false;
  hasSaved = false;
  isCommitting = false;
  /** Set once the connection is as it was before. */
  isClean = false;

  constructor(
    private readonly run: (sql: string) => Promise<unknown>,
    private readonly settings: XaSettings,
  ) {}

  readonly writes: Omit<OpenTransaction, 'tx'> = {
    finish: (id, owner, result, restartTtl = false) =>
      this.save({ action: 'finish', id, owner, result, restartTtl }),
    append: (id, owner, newOwner, text) =>
      this.save({ action: 'append', id, owner, newOwner, text, leaseMs: 0 }),
  };

  async begin(isolation: string | undefined): Promise<void> {
    const { workMs, isInLibrary } = this.settings;
    if (isInLibrary) await this.run('COMMIT AND NO CHAIN NO RELEASE');
    await this.set([
      ...this.changedSettings.map((name) => `@idempotency_${name} = @@${name}`),
      `@idempotency_lock = GET_LOCK(${this.name}, 0)`,
      endWhenIdle(workMs),
    ]);
    if (isolation) await this.run(`SET TRANSACTION ISOLATION LEVEL ${isolation}`);
    await this.run(`XA START ${this.name}`).catch((cause: unknown) => {
      const isPrepared = messageOf(cause).includes('prepared statement protocol');
      throw isPrepared ? new Error(NEEDS_TEXT, { cause }) : cause;
    });
  }

  /**
   * Rejects if `work` has tried to end the transaction, by the server's count of such statements.
   * This costs two queries, so it serves only where the connection's answers are out of reach.
   */
  async countingEnds(work: () => Promise<void>): Promise<void> {
    const count = async (): Promise<string> => textsOf(await this.run(ENDS_SO_FAR)).join();
    const before = await count();
    await work();
    if ((await count()) !== before) throw new Error(CANNOT_END);
  }

  /**
   * Takes no more statements. In a library, work that nobody awaits can still send some. If it has
   * undone the save with a savepoint of its own, ours is gone too, and this rejects.
   */
  async close(): Promise<void> {
    const checks = this.settings.isInLibrary ? [`RELEASE SAVEPOINT ${BEFORE_SAVE}`] : [];
    await Promise.all([...checks, `XA END ${this.name}`].map(this.run));
  }

  async commit(): Promise<void> {
    this.isCommitting = true;
    const [commit] = await this.end(`XA COMMIT ${this.name} ONE PHASE`);
    if (commit!.status === 'rejected') throw commit!.reason;
  }

  /** Rejects only if writes of the work have stayed. */
  async rollBack(cause: unknown): Promise<void> {
    this.isOver = true;
    // It fails if a deadlock has rolled the transaction back already.
    await this.run(`XA END ${this.name}`).catch(() => undefined);
    const [, warnings] = await this.end(`XA ROLLBACK ${this.name}`, 'SHOW WARNINGS');
    if (textsOf(warnings).includes(INCOMPLETE_ROLLBACK)) {
      throw new TransactionEscaped(NOT_UNDONE, { cause });
    }
  }

  /**
   * Sends the statements without a pause, and then a new transaction for the library to end. A
   * query of work that nobody awaits would commit by itself if it came in between.
   */
  private async end(...statements: string[]): Promise<PromiseSettledResult<unknown>[]> {
    const ending = statements.map(this.run);
    const restored = this.set([
      ...this.changedSettings.map((name) => `${name} = @idempotency_${name}`),
      `@idempotency_lock = RELEASE_LOCK(${this.name})`,
    ]);
    const anew = this.settings.isInLibrary && this.run('START TRANSACTION');
    const outcomes = await Promise.allSettled([...ending, restored, anew]);
    this.isClean = outcomes.every(({ status }) => status === 'fulfilled');
    return outcomes;
  }

  private async save(
    operation: Extract<RecordOperation, { action: 'finish' | 'append' }>,
  ): Promise<boolean> {
    const { tables, variables, commitMs } = this.settings;
    const { id } = operation;
    this.isOver = true;
    checkTokens(operation);
    if (this.settings.isInLibrary) await this.run(`SAVEPOINT ${BEFORE_SAVE}`);
    // With snapshot isolation, MariaDB fails a transaction whose record has been renewed since its first read.
    const snapshots = variables[SNAPSHOT_ISOLATION] ? [`${SNAPSHOT_ISOLATION} = OFF`] : [];
    await this.set([endWhenIdle(commitMs), ...snapshots]);
    const [found] = textsOf(
      await this.run(
        `SELECT CAST(CONCAT(${HEAD}, ';', HEX(tail)) AS CHAR) AS record FROM ${tables.records} WHERE id = ${token(id)} LIMIT 1 FOR UPDATE`,
      ),
    );
    const [head, tail] = found?.split(';') ?? [];
    const row = head ? rowOf(head, Buffer.from(tail!, 'hex')) : undefined;
    const decision = decide(operation, row?.head, row?.now ?? 0);
    // A repeat does not count: the writes of this transaction would be made a second time.
    const counts = row !== undefined && 'head' in decision;
    if (counts) {
      const { leaseEndsAt } = row.head;
      const change = changeOf(row, { ...decision, head: { ...decision.head, leaseEndsAt } });
      const parts = change.content ? insertParts(tables, id, row.head, change.content) : [];
      for (const sql of [...parts, updateLocked(tables, change)]) await this.run(sql);
    }
    this.hasSaved = true;
    return counts;
  }

  private get changedSettings(): string[] {
    const hasSnapshots = this.settings.variables[SNAPSHOT_ISOLATION] !== undefined;
    return hasSnapshots ? ['wait_timeout', SNAPSHOT_ISOLATION] : ['wait_timeout'];
  }

  private set(assignments: string[]): Promise<unknown> {
    return this.run(`SET ${assignments.join(', ')}`);
  }
}
