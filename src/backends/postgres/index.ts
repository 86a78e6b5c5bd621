import type { PoolClient } from 'pg';
import type { SqlIsolation } from '../../core/transaction-types.js';

export * from './adapters.js';
export { PostgresBackend, type PostgresBackendOptions } from './postgres-backend.js';
export { migrationSql } from './schema.js';
export type { TransactionAdapter } from './transaction-adapter.js';

declare module '../../nest/attempt.js' {
  interface TransactionTypes {
    postgres: { tx: PoolClient; isolation: SqlIsolation };
  }
}
