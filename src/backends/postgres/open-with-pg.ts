import type { Pool, PoolClient } from 'pg';
import { clock, within } from '../../core/clock.js';
import { connect, firstValue, type Query } from './connection.js';
import { EndWatch } from './end-watch.js';
import { transactionEnded } from './transaction-adapter.js';

/** A transaction that has begun. */
export interface Session {
  readonly tx: unknown;
  /** The server's id of the transaction. */
  readonly id: string;
  /** Absent if the client under `tx` is out of reach. */
  readonly watch: EndWatch | undefined;
  /** Runs a statement after the work. Its one column is named `value`. */
  readonly query: Query;
}

/**
 * Runs `setUp`, the SQL function `open` and then `body` in a transaction. Resolves only on a
 * confirmed commit.
 */
export type Opener = (
  setUp: string[],
  open: string,
  body: (session: Session) => Promise<void>,
) => Promise<void>;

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

/** A statement after the work may take `endMs`, past which the connection counts as dead. */
export function openWithPg(pool: Pool, beginMs: number, endMs: number): Opener {
  return async (setUp, open, body) => {
    const askedAt = clock.now();
    const client = await connect(pool, beginMs);
    const watch = 'native' in client ? undefined : new EndWatch(client);
    let workIsOver = false;
    let reusable = false;
    const afterWork = <T>(answer: Promise<T>): Promise<T> => {
      workIsOver = true;
      return within(endMs, 'PostgreSQL', answer);
    };
    try {
      const leftMs = Math.max(Math.ceil(askedAt + beginMs - clock.now()), 1);
      const begin = ['BEGIN', ...setUp, `SELECT ${open}`].join('; ');
      const id = (await within(leftMs, 'PostgreSQL', firstValue(client, begin)))!;
      const tx = lend(client, () => workIsOver || Boolean(watch?.ended));
      const query: Query = (sql, values) => afterWork(firstValue(client, sql, values));
      try {
        await body({ tx, id, watch, query });
      } catch (error) {
        reusable = await afterWork(client.query('ROLLBACK')).then(Boolean, () => false);
        throw error;
      }
      const { command } = await afterWork(client.query('COMMIT'));
      reusable = true;
      if (command !== 'COMMIT') throw new Error('PostgreSQL rolled the transaction back.');
    } finally {
      client.release(!reusable);
    }
  };
}
