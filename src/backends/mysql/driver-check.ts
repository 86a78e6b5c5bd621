import type { Command, Commanded } from './end-watch.js';
import { OwnMysqlPool } from './own-mysql-pool.js';
import type { Connection, Pool } from './pool.js';
import { withSession } from './session.js';

/** Whether a query goes through `addCommand`, with its callback as `onResult`. */
async function showsQueries(connection: Commanded): Promise<boolean> {
  const { addCommand } = connection;
  let seen: Command | undefined;
  connection.addCommand = (command) => addCommand.call(connection, (seen = command));
  const answered = new Promise((resolve) => connection.query('DO 0', resolve));
  connection.addCommand = addCommand;
  await answered;
  return typeof seen?.onResult === 'function';
}

/** Which of the fields that `mysql2` does not document, and that the backend uses, are gone. */
async function missingFields(pool: Pool, connection: Connection): Promise<string[]> {
  const isPresent = {
    'pool._allConnections': typeof pool._allConnections?.length === 'number',
    'pool._freeConnections': typeof pool._freeConnections?.length === 'number',
    'pool._closed': typeof pool._closed === 'boolean',
    'connection.stream': typeof connection.stream?.destroy === 'function',
    'connection._removeFromPool': pool instanceof OwnMysqlPool || '_removeFromPool' in connection,
    'connection.addCommand':
      'addCommand' in connection && (await showsQueries(connection as Commanded)),
  };
  return Object.entries(isPresent).flatMap(([name, present]) => (present ? [] : [name]));
}

/** Throws if the driver has changed. That would otherwise show only in an outage or a transaction. */
export async function checkDriver(pool: Pool, timeoutMs: number): Promise<void> {
  const missing = await withSession(pool, timeoutMs, ({ connection }) =>
    missingFields(pool, connection),
  );
  if (missing.length === 0) return;
  throw new Error(
    `MysqlBackend needs ${missing.join(', ')}, which this version of 'mysql2' lacks. Use one from 3.9 to 3.27, or upgrade nestjs-idempotency-keys.`,
  );
}
