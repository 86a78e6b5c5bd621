import type { Pool, PoolClient } from 'pg';
import { Timeout, within } from '../../core/clock.js';
import { BatchQueue, type Carrier } from '../shared/batch-queue.js';
import { Batch, type Call, type Statements } from './batch.js';
import { connect, isExhausted } from './connection.js';
import { isBase64Url, isGrant, isUrgent, type Item } from './items.js';
import type { Names } from './names.js';
import { hasOpenSpare, spareOf } from './side-pool.js';
import { outwait } from './slow-commits.js';

/** Sends each batch as one statement, on a connection of the app's pool. */
export class PostgresCarrier implements Carrier<Item, PoolClient> {
  readonly server = 'PostgreSQL';
  readonly queue: BatchQueue<Item, PoolClient> = new BatchQueue(this);
  /** Once set, a connection that is overdue is closed, so that the process can end. */
  stopped = false;

  readonly spare = {
    isOpen: (): boolean => hasOpenSpare(this.pool),
    connect: async (timeoutMs: number): Promise<PoolClient> =>
      connect(this.pool.ending ? this.pool : spareOf(this.pool), timeoutMs),
  };

  private readonly statements: Statements;

  constructor(
    private readonly pool: Pool,
    names: Names,
  ) {
    this.statements = {
      single: `CALL ${names.of('single')}($1, $2, NULL)`,
      batch: `CALL ${names.of('batch')}($1, $2, $3, $4, NULL)`,
    };
  }

  get poolSize(): number {
    return this.pool.options.max;
  }

  /** Resolves to what `answerTo` makes of the server's answer. */
  ask(item: Item): Promise<unknown> {
    if (!isBase64Url(item)) {
      return Promise.reject(new TypeError('Ids, fingerprints and owners are base64url.'));
    }
    return this.queue.askFor(item, isUrgent(item), item.bytes?.length, item.action === 'sweep');
  }

  isExhausted(): boolean {
    return isExhausted(this.pool);
  }

  connect(timeoutMs: number): Promise<PoolClient> {
    return connect(this.pool, timeoutMs);
  }

  release(client: PoolClient): void {
    client.release();
  }

  async send(client: PoolClient, calls: Call[]): Promise<void> {
    const { queue } = this;
    const batch = new Batch(client, this.statements, calls, (...retried) =>
      queue.retry(...retried),
    );
    const sent = batch.send();
    try {
      await within(queue.patienceMs, this.server, sent);
      client.release();
    } catch (error) {
      if (error instanceof Timeout) {
        // A claim stays open while it may land, because its caller must then give it back.
        batch.reject(error, ({ operation }) => !isGrant(operation));
        await outwait(this.pool, sent, () => this.stopped);
      }
      batch.reject(error);
      client.release(true);
    }
  }
}
