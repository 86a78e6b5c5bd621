import type { ResultSetHeader, TypeCast } from 'mysql2';
import { within } from '../../core/clock.js';
import { explained } from './errors.js';
import { connect, cut, SERVER, type Connection, type Pool } from './pool.js';
import type { Prepared } from './sql.js';

/** The flags of `serverStatus`. */
const IN_TRANSACTION = 1;
const AUTOCOMMIT = 2;

/** With the app's `completion_type`, a plain ROLLBACK could begin a new transaction or disconnect. */
export const ROLLBACK = 'ROLLBACK AND NO CHAIN NO RELEASE';

const typeCast: TypeCast = (field) => field.buffer();
const OPTIONS = { rowsAsArray: true, nestTables: false, namedPlaceholders: false, typeCast };

type Answer = Buffer[][] | ResultSetHeader;

/** Sends a statement whatever the pool's options. Rows come back as arrays of bytes. */
export function send(connection: Connection, sql: string | Prepared): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const done = (error: unknown, answer: unknown): void =>
      error ? reject(explained(error)) : resolve(answer as Answer);
    if (typeof sql === 'string') connection.query({ sql, ...OPTIONS }, done);
    else connection.execute({ sql: sql.sql, values: sql.values, ...OPTIONS }, done);
  });
}

/**
 * A borrowed connection on which each statement commits by itself. So no lock ever waits for this
 * process, which may stall. The connection goes back with the settings that it came with.
 */
export class Session {
  hasAnswered = false;
  private isKnownToAutocommit = false;
  private hadAutocommit = true;
  private isReleased = false;
  private failure: unknown;

  constructor(readonly connection: Connection) {}

  /** Resolves to the number of rows that the statement has written. */
  async write(sql: string | Prepared): Promise<number> {
    const { serverStatus, affectedRows } = (await this.send(sql)) as ResultSetHeader;
    const autocommits = (serverStatus & (IN_TRANSACTION | AUTOCOMMIT)) === AUTOCOMMIT;
    if (autocommits || this.isKnownToAutocommit) {
      this.isKnownToAutocommit = true;
      return affectedRows;
    }
    // The statement has joined a transaction that somebody left open, and that is not ours to commit.
    await this.send(ROLLBACK);
    this.hadAutocommit = Boolean(serverStatus & AUTOCOMMIT);
    await this.send('SET autocommit = 1');
    this.isKnownToAutocommit = true;
    return this.write(sql);
  }

  async read(sql: string): Promise<Buffer[][]> {
    // A transaction that was left open would show its old snapshot. The driver reports the
    // session's status only for a statement without rows, so one of those goes first.
    if (!this.isKnownToAutocommit) await this.write('DO 0');
    return (await this.send(sql)) as Buffer[][];
  }

  async readText(sql: string): Promise<string[][]> {
    return (await this.read(sql)).map((row) => row.map(String));
  }

  /** The statement that is under way may end, and every later one fails with `error`. */
  sendNoMore(error: unknown): void {
    this.failure = error;
  }

  async release(): Promise<void> {
    if (!this.hadAutocommit) await this.send('SET autocommit = 0');
    this.isReleased = true;
    this.connection.release();
  }

  /** Closes the connection, unless a late answer has let it go back to the pool. */
  close(): void {
    if (!this.isReleased) cut(this.connection);
  }

  private async send(sql: string | Prepared): Promise<Answer> {
    if (this.failure) throw this.failure;
    const answer = await send(this.connection, sql);
    this.hasAnswered = true;
    return answer;
  }
}

/** Closes the connection if `use` fails or hangs, so that a dead one never keeps its place in the pool. */
export async function withSession<T>(
  pool: Pool,
  timeoutMs: number,
  use: (session: Session) => Promise<T>,
): Promise<T> {
  const session = new Session(await connect(pool, timeoutMs));
  const used = use(session).then((result) => session.release().then(() => result));
  return within(timeoutMs, SERVER, used).catch((error: unknown) => {
    session.close();
    throw error;
  });
}
