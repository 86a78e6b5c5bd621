import { OwnPool, type Opener } from '../sql/own-pool.js';
import type { Connection, PoolConfig } from './pool.js';

/** As much of a pool of `mysql2` as the backend uses. */
export class OwnMysqlPool extends OwnPool<Connection> {
  readonly config: PoolConfig;
  readonly _closed = false;

  constructor(opener: Opener<Connection>) {
    super(
      opener,
      (connection) => connection.stream,
      (connection) => connection.destroy(),
    );
    const limits = { connectionLimit: opener.size, queueLimit: 0, waitForConnections: true };
    this.config = { ...limits, connectionConfig: {} };
  }

  get _allConnections(): { length: number } {
    return { length: this.totalCount };
  }

  get _freeConnections(): { length: number } {
    return { length: this.idleCount };
  }

  getConnection(done: (error: unknown, connection?: Connection) => void): void {
    this.take().then((connection) => {
      connection.release = () => this.giveBack(connection);
      done(undefined, connection);
    }, done);
  }

  end(): void {
    this.closeIdle();
  }
}
