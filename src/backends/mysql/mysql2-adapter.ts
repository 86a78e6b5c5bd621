import { within } from '../../core/clock.js';
import { overriding, transactionEnded } from '../sql/lending.js';
import type { TransactionAdapter } from '../sql/transaction-adapter.js';
import { isBroken } from './errors.js';
import type { Command, Commanded } from './end-watch.js';
import { connect, cut, SERVER, sizeOfPool, type Connection, type Pool } from './pool.js';
import { ROLLBACK, send } from './session.js';

type Prepared = (error: unknown, statement?: object) => void;

/** These would hand the connection on, or drop its transaction without a word. */
const NOT_FOR_THE_WORK = Object.fromEntries(
  ['release', 'end', 'destroy', 'reset', 'changeUser'].map((method) => [
    method,
    (): never => {
      throw new Error(
        `The connection of attempt.tx is managed by IdempotencyModule. Remove the call to ${method}().`,
      );
    },
  ]),
);

function refuse(command: Command): Command {
  process.nextTick(() => {
    if (command.onResult) command.onResult(transactionEnded());
    else command.emit('error', transactionEnded());
  });
  return command;
}

/**
 * A view of `connection` for one transaction. Once that `isOver`, the connection goes to others,
 * and a late query would commit by itself or join their transaction.
 */
export function lentUntil(connection: Connection, isOver: () => boolean): Connection {
  const lent: Connection = overriding(connection, {
    ...NOT_FOR_THE_WORK,
    // Every method of the driver sends through this one.
    addCommand: (command: Command): Command =>
      isOver() ? refuse(command) : (connection as Commanded).addCommand(command),
    prepare: (sql: string, prepared: Prepared): unknown =>
      connection.prepare.call(lent, sql, (error, statement) =>
        prepared(error, statement && overriding(statement, { _connection: lent })),
      ),
  });
  return lent;
}

/** Somebody may have left a transaction open on a connection, or it may have died in the pool. */
async function connectOutsideTransaction(pool: Pool, timeoutMs: number): Promise<Connection> {
  for (let triesLeft = sizeOfPool(pool); ; triesLeft--) {
    const connection = await connect(pool, timeoutMs);
    try {
      await within(timeoutMs, SERVER, send(connection, ROLLBACK));
      return connection;
    } catch (error) {
      cut(connection);
      if (triesLeft === 0 || !isBroken(error)) throw error;
    }
  }
}

/** Plain `mysql2`, for one transaction. It only lends a connection: the backend begins and ends. */
export function mysql2Adapter(
  pool: Pool,
  connectMs: number,
  state: { readonly isOver: boolean; readonly isClean: boolean },
): TransactionAdapter<unknown, Connection> {
  let connection: Connection;
  return {
    async transaction(body) {
      connection = await connectOutsideTransaction(pool, connectMs);
      try {
        await body(lentUntil(connection, () => state.isOver).promise());
      } finally {
        if (state.isClean) connection.release();
        else cut(connection);
      }
    },
    client: () => connection,
    query: (_tx, sql) => send(connection, sql),
  };
}
