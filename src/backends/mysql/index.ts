import type { PoolConnection } from 'mysql2/promise';
import type { SqlIsolation } from '../../core/transaction-types.js';

export type { TransactionAdapter } from '../sql/transaction-adapter.js';
export * from './adapters.js';
export { MysqlBackend, type MysqlBackendOptions } from './mysql-backend.js';
export { migrationSql } from './schema.js';

declare module '../../nest/attempt.js' {
  interface TransactionTypes {
    mysql: { tx: PoolConnection; isolation: SqlIsolation };
  }
}
