import type { EventEmitter } from 'node:events';
import { messageOf } from '../../core/events.js';
import { codeOf } from './errors.js';
import { cut, type Connection } from './pool.js';

/** A query on its way through the driver, which documents neither this nor `addCommand`. */
export interface Command extends EventEmitter {
  onResult?: (error: unknown, ...answer: unknown[]) => void;
}

export type Commanded = Connection & { addCommand: (command: Command) => Command };

export const CANNOT_END =
  'The work must not end the transaction of attempt.tx, as COMMIT, ROLLBACK, BEGIN and DDL would. Nest with a savepoint.';

/** The error names the XA state, ACTIVE, in English whatever the server's language. */
const wouldHaveEnded = (error: unknown): error is Error =>
  error instanceof Object &&
  codeOf(error) === 'ER_XAER_RMFAIL' &&
  messageOf(error).includes('ACTIVE');

/**
 * Runs the work, and rejects if the server refused a statement that would have ended its
 * transaction. Work that swallows that error may believe that it has rolled back.
 */
export async function watchingForEnd(
  client: Connection,
  isInLibrary: boolean,
  work: () => Promise<void>,
): Promise<void> {
  const connection = client as Commanded;
  const { addCommand } = connection;
  let hasTriedToEnd = false;
  const watching = (command: Command): Command => {
    const { onResult } = command;
    if (onResult) {
      command.onResult = (error, ...answer): void => {
        if (wouldHaveEnded(error)) {
          hasTriedToEnd = true;
          error.message = `${CANNOT_END} ${error.message}`;
          // Knex takes a refused COMMIT for the end, and would lend the open transaction to others.
          if (isInLibrary) cut(client);
        }
        onResult.call(command, error, ...answer);
      };
    }
    return addCommand.call(connection, command);
  };
  connection.addCommand = watching;
  try {
    await work();
  } finally {
    // The driver replaces the method when the connection closes.
    if (connection.addCommand === watching) connection.addCommand = addCommand;
  }
  if (hasTriedToEnd) throw new Error(CANNOT_END);
}
