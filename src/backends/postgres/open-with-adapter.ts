import { within } from '../../core/clock.js';
import { messageOf } from '../../core/events.js';
import type { BatchQueue } from './batch-queue.js';
import type { ClientFinder } from './client-finder.js';
import type { Query } from './connection.js';
import type { Opener } from './open-with-pg.js';
import type { TransactionAdapter } from './transaction-adapter.js';

async function valueOf(
  adapter: TransactionAdapter,
  tx: unknown,
  sql: string,
  parameters: unknown[],
): Promise<string | undefined> {
  let rows: unknown;
  try {
    rows = await adapter.query(tx, sql, parameters);
  } catch (error) {
    // Libraries put the parameters, here the caller's result, on an error that gets logged.
    const { cause = error } = Object(error) as { cause?: unknown };
    const { code } = Object(cause) as { code?: unknown };
    throw Object.assign(new Error(messageOf(cause)), { code });
  }
  if (!Array.isArray(rows)) {
    throw new TypeError("The transaction adapter's query() must resolve to an array of rows.");
  }
  return (rows as [{ value: string | null }])[0].value ?? undefined;
}

export function openWithAdapter(
  adapter: TransactionAdapter,
  finder: ClientFinder,
  queue: BatchQueue,
  beginMs: number,
): Opener {
  return async (setUp, open, body) => {
    let transactionId!: string;
    let entered = false;
    let ended!: Promise<unknown>;
    let timedOut = false;

    const begun = new Promise<unknown>((resolve, reject) => {
      ended = adapter.transaction(async (tx) => {
        if (entered) throw new Error('The transaction adapter must not repeat a transaction.');
        entered = true;
        for (const statement of setUp) await adapter.query(tx, statement, []);
        const client = await adapter.client?.(tx);
        if (client) finder.include(client);
        const query: Query = (sql, parameters = []) => valueOf(adapter, tx, sql, parameters);
        const [id, watch] = await finder.watch((token) =>
          query(`SELECT $1::text AS token, ${open} AS value`, [token]),
        );
        transactionId = id!;
        if (timedOut) throw new Error('The transaction began too late.');
        resolve(undefined);
        await body({ tx, id: transactionId, watch, query });
      });
      ended.then(resolve, reject);
    });
    await within(beginMs, 'PostgreSQL', begun).catch((error: unknown) => {
      timedOut = true;
      throw error;
    });
    await ended;

    // The libraries do not say when PostgreSQL has answered their COMMIT with ROLLBACK.
    const outcome = await queue.ask({ action: 'outcome', id: transactionId });
    if (outcome !== 'committed') throw new Error('PostgreSQL did not commit the transaction.');
  };
}
