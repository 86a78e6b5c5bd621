import type { EventEmitter } from 'node:events';
import { codeOf } from './errors.js';
import type { Connection } from './pool.js';

/** A query on its way through the driver, which documents neither this nor `addCommand`. */
export interface Command extends EventEmitter {
  onResult?: (error: unknown, ...answer: unknown[]) => void;
}

export type Commanded = Connection & { addCommand: (command: Command) => Command };

/**
 * Calls `onEnd` when the server refuses a statement because it would end the transaction. Work that
 * swallows that error may believe that it has rolled back. Returns a function that stops watching.
 */
export function watchForEnd(client: Connection, onEnd: () => void): () => void {
  const connection = client as Commanded;
  const { addCommand } = connection;
  const watching = (command: Command): Command => {
    const { onResult } = command;
    if (onResult) {
      command.onResult = (error, ...answer): void => {
        if (error && codeOf(error) === 'ER_XAER_RMFAIL') onEnd();
        onResult.call(command, error, ...answer);
      };
    }
    return addCommand.call(connection, command);
  };
  connection.addCommand = watching;
  return () => {
    // The driver replaces the method when the connection closes.
    if (connection.addCommand === watching) connection.addCommand = addCommand;
  };
}
