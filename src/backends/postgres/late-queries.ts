import type { PoolClient } from 'pg';
import { overriding, transactionEnded } from '../sql/lending.js';
import { ownStatement } from './connection.js';

/** What `client.query()` takes in place of a text: a config, or an object such as a cursor. */
interface QueryObject {
  readonly text?: unknown;
  readonly submit?: unknown;
  callback?: unknown;
  handleError?(error: Error, connection: unknown): void;
}

/** Fails a call of `client.query()` in the way that its arguments ask for. */
function refuse(client: PoolClient, args: unknown[]): unknown {
  const [query, callback] = [Object(args[0]) as QueryObject, args.at(-1)];
  if (query.submit) {
    if (typeof callback === 'function') query.callback ??= callback;
    const { connection } = client as { connection?: unknown };
    process.nextTick(() => query.handleError?.(transactionEnded(), connection));
    return query;
  }
  if (typeof callback !== 'function') return Promise.reject(transactionEnded());
  return process.nextTick(callback, transactionEnded());
}

/**
 * A view of `client` for one transaction. Once that `isOver`, the connection goes to others, and a
 * late query would commit by itself or join their transaction.
 */
export function lentUntil(
  client: PoolClient,
  isOver: () => boolean,
  fields?: Partial<PoolClient>,
): PoolClient {
  const query = (...args: [string]): unknown =>
    isOver() ? refuse(client, args) : client.query(...args);
  return overriding(client, { ...fields, query });
}

/** Whether `client` is of a pool of `pg`. Knex and Sequelize have pools of their own making. */
export function isPooled(client: PoolClient): boolean {
  return 'release' in (client as object);
}

/** Tells whether the pool has given `client` to somebody else since: each holder gets a new `release`. */
export function watchHolder(client: PoolClient): () => boolean {
  const release: unknown = Reflect.get(client, 'release');
  return () => client.release !== release;
}

/**
 * Refuses what would run behind a library's COMMIT or ROLLBACK, and so outside the transaction.
 * After a confirmed commit the library's hooks may go on. Returns a function that undoes this.
 */
export function refuseBehindEnd(client: PoolClient): () => void {
  const own = Object.getOwnPropertyDescriptor(client, 'query');
  const send = client.query.bind(client) as (...args: unknown[]) => unknown;
  const hasNewHolder = watchHolder(client);
  let isEnding = false;

  const query = (...args: unknown[]): unknown => {
    if (hasNewHolder()) return send(...args);
    const { text = args[0] } = Object(args[0]) as QueryObject;
    const command = /^(commit|rollback);?$/i.exec(String(text))?.[1]!.toUpperCase();
    if (isEnding && command !== 'ROLLBACK') return refuse(client, args);
    isEnding = command !== undefined;
    // Nothing would tell the next holder of such a client, and its library refuses late queries.
    if (isEnding && !isPooled(client)) undo();
    if (command !== 'COMMIT') return send(...args);
    // At the pool's query_timeout, the library would leave a commit that waits for a standby behind.
    const commit = send(ownStatement(client, command), ...args.slice(1));
    return Promise.resolve(commit).then((result) => {
      isEnding = (result as { command?: string } | undefined)?.command !== 'COMMIT';
      return result;
    });
  };
  const undo = (): void => {
    if (client.query !== query) return;
    if (own) Object.defineProperty(client, 'query', own);
    else Reflect.deleteProperty(client, 'query');
  };
  Object.assign(client, { query });
  return undo;
}
