import type { BatchQueue } from './batch-queue.js';
import { within } from './connection.js';
import type { Opener } from './open-with-pg.js';
import type { TransactionAdapter } from './transaction-adapter.js';

export function openWithAdapter(
  adapter: TransactionAdapter,
  queue: BatchQueue,
  beginMs: number,
): Opener {
  return async (setUp, body) => {
    let transactionId: string | undefined;
    let entered = false;
    let ended!: Promise<unknown>;
    let timedOut = false;

    const begun = new Promise<unknown>((resolve, reject) => {
      ended = adapter.transaction(async (tx) => {
        if (entered) throw new Error('The transaction adapter must not repeat a transaction.');
        entered = true;
        for (const statement of setUp) await adapter.query(tx, statement, []);
        if (timedOut) throw new Error('The transaction began too late.');
        resolve(undefined);
        await body({
          tx,
          async save(sql, parameters) {
            const rows = await adapter.query(tx, sql, parameters);
            transactionId = (rows as [{ saved: string | null }])[0].saved ?? undefined;
            return transactionId;
          },
        });
      });
      ended.then(resolve, reject);
    });
    await within(beginMs, begun).catch((error: unknown) => {
      timedOut = true;
      throw error;
    });
    await ended;

    // The libraries do not say when PostgreSQL has answered their COMMIT with ROLLBACK.
    if (transactionId === undefined) return;
    const outcome = await queue.ask({ action: 'outcome', id: String(transactionId) });
    if (outcome !== 'committed') throw new Error('PostgreSQL did not commit the transaction.');
  };
}
