import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import type { Library, Place } from './orms.js';

export interface Server {
  url: string;
  port: number;
  query(sql: string): Promise<any[]>;
  stop(): Promise<unknown>;
}

export interface Opened {
  pool: any;
  library: Library;
  backend: IdempotencyBackend & Required<Pick<IdempotencyBackend, 'transactions'>>;
  close(): Promise<unknown>;
}

/** What the transaction suite needs of PostgreSQL, MySQL or MariaDB. */
export interface Database<Started extends Server = Server> {
  /** The module that exports this as `database`, for another process. */
  module: string;
  /** The package's entry point for the database. */
  adapters: Place['adapters'];
  /** The plain driver comes first. */
  libraries: string[];
  /** A server with the empty table `orders (id, key)`. */
  start(): Promise<Started>;
  open(url: string, setup: { library?: any; size: number }): Promise<Opened>;
  /** A query that takes ten minutes. */
  sleep: string;
  /** Gives a row for each session in `sleep`. */
  sleepers: string;
  /** Succeeds with no rows once no transaction is open. */
  transactions: string;
}
