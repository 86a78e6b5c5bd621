import type { PoolClient } from 'pg';

export * from './adapters.js';
export { PostgresBackend, type PostgresBackendOptions } from './postgres-backend.js';
export { migrationSql } from './schema.js';
export type { TransactionAdapter } from './transaction-adapter.js';

declare module '../../nest/attempt.js' {
  interface TransactionTypes {
    client: PoolClient;
  }
}
