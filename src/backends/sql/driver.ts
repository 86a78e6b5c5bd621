import type { Opener } from './own-pool.js';

/** What the adapters need to know of `pg` or of `mysql2`. */
export interface Driver<Client, Pool> {
  /** The npm package. */
  readonly name: string;
  /** What Sequelize calls the database. */
  readonly dialect: string;
  /** Resolves to the statement's rows, if it has any. */
  query(client: Client, sql: string, parameters: unknown[]): Promise<unknown>;
  /** A view of `client` that sends nothing once `isOver`. */
  lendUntil(client: Client, isOver: () => boolean): Client;
  /** A pool that the backend can use like one of the driver's own. */
  poolOf(opener: Opener<Client>): Pool;
}
