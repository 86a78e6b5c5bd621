import type { Pool, PoolClient } from 'pg';
import { within } from '../../core/clock.js';
import { connect, ownStatement, rowsOf } from './connection.js';
import { lentUntil } from './late-queries.js';
import type { TransactionAdapter } from './transaction-adapter.js';

function refuseRelease(): never {
  throw new Error('attempt.tx is released by IdempotencyModule. Remove the call to release().');
}

/**
 * Plain `pg`, for one transaction. `begin` goes with the first query, to save a round trip. Any
 * later query comes after the work, and its connection counts as dead after `endMs`. The COMMIT has
 * no such limit, because it may be waiting for a standby.
 */
export function pgAdapter(
  pool: Pool,
  { begin, beginMs, endMs }: { begin: string; beginMs: number; endMs: number },
  wasEndedByWork: () => boolean,
): TransactionAdapter {
  let client: PoolClient;
  let stage: 'new' | 'working' | 'over' = 'new';
  const afterWork = <T>(answer: Promise<T>): Promise<T> => {
    stage = 'over';
    return within(endMs, 'PostgreSQL', answer);
  };
  const isOver = (): boolean => stage === 'over' || wasEndedByWork();

  return {
    async transaction(body) {
      client = await connect(pool, beginMs);
      let reusable = false;
      try {
        await body(lentUntil(client, isOver, { release: refuseRelease })).catch(async (error) => {
          if (stage === 'new') throw error;
          reusable = await afterWork(client.query('ROLLBACK')).then(Boolean, () => false);
          throw error;
        });
        stage = 'over';
        const { command } = await client.query(ownStatement(client, 'COMMIT'));
        reusable = true;
        if (command !== 'COMMIT') throw new Error('PostgreSQL rolled the transaction back.');
      } finally {
        client.release(!reusable);
      }
    },
    client: () => client,
    async query(_tx, sql, parameters) {
      if (stage !== 'new') return afterWork(rowsOf(client, sql, parameters));
      const rows = await within(beginMs, 'PostgreSQL', rowsOf(client, `${begin}; ${sql}`));
      stage = 'working';
      return rows;
    },
  };
}
