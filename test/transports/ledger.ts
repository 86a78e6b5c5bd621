import { randomUUID } from 'node:crypto';
import { afterAll } from '@jest/globals';
import type { Attempt } from 'nestjs-idempotency-keys';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';
import { sharedPostgres } from '../support/postgres-server.js';

let database: { pool: pg.Pool; stop: () => Promise<void> } | undefined;

afterAll(async () => {
  await database?.pool.end();
  await database?.stop();
});

/** A PostgreSQL backend, and a table for handlers to write to in its transactions. */
export async function ledger() {
  if (!database) {
    const { url, stop } = await sharedPostgres();
    database = { pool: new pg.Pool({ connectionString: url }), stop };
  }
  const { pool } = database;
  const schema = `s${randomUUID().replaceAll('-', '')}`;
  await pool.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.ledger (run int)`);
  return {
    backend: new PostgresBackend({ pool, schema }),
    /** A swallowed SQL error dooms the transaction, which then fails at its commit. */
    insert: async ({ tx }: Attempt, run: number, { doomed }: { doomed: boolean }) => {
      await tx.query(`INSERT INTO ${schema}.ledger VALUES ($1)`, [run]);
      if (doomed) await tx.query('SELECT 1 / 0').catch(() => undefined);
    },
    insertBesideCommit: async (attempt: Attempt, run: number, when: string) => {
      if (when === 'after') await beginAndCommit(attempt);
      await attempt.tx.query(`INSERT INTO ${schema}.ledger VALUES ($1)`, [run]);
      if (when === 'before') await beginAndCommit(attempt);
      return { id: run };
    },
    rows: async () => (await pool.query(`TABLE ${schema}.ledger`)).rows.map(({ run }) => run),
  };
}

/** An app's own helper for transactions, which ends the one that it is handed. */
async function beginAndCommit({ tx }: Attempt) {
  await tx.query('BEGIN');
  try {
    await tx.query('SELECT 1');
    await tx.query('COMMIT');
  } catch (error) {
    await tx.query('ROLLBACK');
    throw error;
  }
}
