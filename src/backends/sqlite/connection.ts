import { clock } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import { isInTransaction, openReader } from './driver.js';
import type { SqliteDatabase, SqliteStatement, Value } from './driver.js';
import { AppInTransaction, explained, isBusy, isFull } from './errors.js';
import { Pace } from './pace.js';

/** Unlike FULL, this also makes the removal of a rollback journal durable, which is the commit. */
const SYNCHRONOUS_EXTRA = 3;

/** SQLite failed in the middle of a commit, which may or may not be on the disk. */
export class CommitInDoubt extends Error {}

/**
 * Borrows the app's connection. Each transaction begins and ends within one synchronous call, so no
 * statement of the app can come between ours, or see a setting that we have changed.
 */
export class Connection {
  private readonly statements = new Map<string, SqliteStatement>();
  private path: string | undefined;

  constructor(private readonly database: SqliteDatabase) {}

  /** The database's full path. It is empty for one that is in memory or temporary. */
  get file(): string {
    return (this.path ??= this.rows<[unknown, string, string]>('PRAGMA database_list')[0]![2]);
  }

  /** Each row as an array, whether the app has asked its driver for arrays or for objects. */
  rows<Row extends unknown[]>(sql: string, ...values: Value[]): Row[] {
    const rows = this.statement(sql).all(...values);
    return rows.map((row) => Object.values(row as object) as Row);
  }

  value<Result>(sql: string, ...values: Value[]): Result | undefined {
    return this.rows<[Result]>(sql, ...values)[0]?.[0];
  }

  run(sql: string, ...values: Value[]): void {
    this.statement(sql).run(...values);
  }

  exec(sql: string): void {
    this.database.exec(sql);
  }

  /** Runs `work` on one snapshot, for which it tries up to `holdMs`. */
  read<Result>(holdMs: number, work: () => Result): Result {
    return this.borrowed(() => {
      this.run('BEGIN');
      try {
        return untilFree(clock.now() + holdMs, work);
      } finally {
        this.rollBack();
      }
    });
  }

  /** Runs `work` under the write lock, for which it tries up to `holdMs`, and commits durably. */
  write<Result>(holdMs: number, work: () => Result): Result {
    return this.borrowed(() => {
      const deadline = clock.now() + holdMs;
      const synchronous = untilFree(deadline, () => this.pragma('synchronous'));
      this.exec(`PRAGMA synchronous = ${SYNCHRONOUS_EXTRA}`);
      try {
        untilFree(deadline, () => this.run('BEGIN IMMEDIATE'));
        const result = work();
        this.commit(holdMs);
        return result;
      } finally {
        this.rollBack();
        this.exec(`PRAGMA synchronous = ${synchronous}`);
      }
    });
  }

  waitToRead<Result>(limitMs: number, work: () => Result): Promise<Result> {
    return patiently(limitMs, (holdMs) => this.read(holdMs, work));
  }

  waitToWrite<Result>(limitMs: number, work: () => Result): Promise<Result> {
    return patiently(limitMs, (holdMs) => this.write(holdMs, work));
  }

  /** Runs `work` with a second connection, which only reads and sees only what is committed. */
  beside<Result>(work: (reader: Connection) => Result): Result {
    const reader = openReader(this.database, this.file);
    try {
      return work(new Connection(reader));
    } finally {
      reader.close();
    }
  }

  private borrowed<Result>(work: () => Result): Result {
    // Even a read would fix the snapshot of the app's transaction, or take a lock in its name.
    if (isInTransaction(this.database)) throw new AppInTransaction();
    // Fails while the app iterates over an INSERT … RETURNING, which is a transaction without BEGIN.
    this.run('SAVEPOINT idempotency');
    this.run('RELEASE idempotency');
    const busyTimeout = this.pragma('busy_timeout');
    this.exec('PRAGMA busy_timeout = 0');
    try {
      return work();
    } finally {
      this.exec(`PRAGMA busy_timeout = ${busyTimeout}`);
    }
  }

  private commit(holdMs: number): void {
    // Without WAL a commit needs the readers gone. While SQLite waits for them, it admits no new one.
    if (holdMs > 0) this.exec(`PRAGMA busy_timeout = ${holdMs}`);
    try {
      this.run('COMMIT');
    } catch (cause) {
      throw isBusy(cause) || isFull(cause) ? cause : new CommitInDoubt(messageOf(cause), { cause });
    }
  }

  private rollBack(): void {
    if (isInTransaction(this.database)) this.run('ROLLBACK');
  }

  private pragma(name: string): number {
    return Number(this.value(`PRAGMA ${name}`));
  }

  private statement(sql: string): SqliteStatement {
    if (!this.statements.has(sql)) this.statements.set(sql, this.database.prepare(sql));
    return this.statements.get(sql)!;
  }
}

async function patiently<Result>(
  limitMs: number,
  attempt: (holdMs: number) => Result,
): Promise<Result> {
  const askedAt = clock.now();
  const pace = new Pace();
  for (;;) {
    try {
      return pace.try(askedAt, attempt);
    } catch (error) {
      if (!isBusy(error) || clock.now() - askedAt >= limitMs) throw explained(error);
    }
    await pace.pause();
  }
}

/** Tries without a break: SQLite's own wait sleeps, and so misses a lock that is free for a moment. */
function untilFree<Result>(deadline: number, attempt: () => Result): Result {
  for (;;) {
    try {
      return attempt();
    } catch (error) {
      if (!isBusy(error) || clock.now() >= deadline) throw error;
    }
  }
}
