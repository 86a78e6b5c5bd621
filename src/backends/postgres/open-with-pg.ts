import type { Pool, PoolClient } from 'pg';
import { clock, within } from '../../core/clock.js';
import { connect, firstValue } from './connection.js';
import { transactionEnded } from './transaction-adapter.js';

/** A transaction that has begun. */
export interface Session {
  readonly tx: unknown;
  /** Runs the statement that saves the result, and resolves to its one value. */
  save(sql: string, parameters: unknown[]): Promise<string | undefined>;
}

/** Runs `setUp` and then `body` in a transaction. Resolves only on a confirmed commit. */
export type Opener = (setUp: string[], body: (session: Session) => Promise<void>) => Promise<void>;

function refuseRelease(): never {
  throw new Error('attempt.tx is released by IdempotencyModule. Remove the call to release().');
}

function refuseQuery(...args: unknown[]): Promise<never> | undefined {
  const callback = args.at(-1);
  if (typeof callback !== 'function') return Promise.reject(transactionEnded());
  process.nextTick(callback, transactionEnded());
  return undefined;
}

/** Once the work is over the connection goes to others, and a late query would join their transaction. */
function lend(client: PoolClient, isOver: () => boolean): PoolClient {
  const send = client.query.bind(client) as (...args: unknown[]) => unknown;
  const query = (...args: unknown[]): unknown => (isOver() ? refuseQuery : send)(...args);
  return new Proxy(client, {
    get(target, name): unknown {
      if (name === 'query') return query;
      return name === 'release' ? refuseRelease : Reflect.get(target, name);
    },
  });
}

export interface Timeouts {
  readonly beginMs: number;
  /** For the statements after the work, past which the connection counts as dead. */
  readonly endMs: number;
}

export function openWithPg(pool: Pool, { beginMs, endMs }: Timeouts): Opener {
  return async (setUp, body) => {
    const askedAt = clock.now();
    const client = await connect(pool, beginMs);
    let workIsOver = false;
    let reusable = false;
    try {
      const leftMs = Math.max(Math.ceil(askedAt + beginMs - clock.now()), 1);
      await within(leftMs, 'PostgreSQL', client.query(['BEGIN', ...setUp].join('; ')));
      try {
        await body({
          tx: lend(client, () => workIsOver),
          save(sql, parameters) {
            workIsOver = true;
            return within(endMs, 'PostgreSQL', firstValue(client, sql, parameters));
          },
        });
      } catch (error) {
        workIsOver = true;
        reusable = await within(endMs, 'PostgreSQL', client.query('ROLLBACK')).then(
          Boolean,
          () => false,
        );
        throw error;
      }
      workIsOver = true;
      const { command } = await within(endMs, 'PostgreSQL', client.query('COMMIT'));
      reusable = true;
      if (command !== 'COMMIT') throw new Error('PostgreSQL rolled the transaction back.');
    } finally {
      client.release(!reusable);
    }
  };
}
