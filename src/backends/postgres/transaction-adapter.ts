import type { Pool, PoolClient } from 'pg';
import type { TransactionAdapter as SqlAdapter } from '../sql/transaction-adapter.js';

/** Lets a database library open the transaction, so that `attempt.tx` is that library's own. */
export interface TransactionAdapter<Tx = unknown> extends SqlAdapter<Tx, PoolClient, Pool> {}
