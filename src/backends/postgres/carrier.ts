import type { Pool, PoolClient } from 'pg';
import { Timeout, within } from '../../core/clock.js';
import { BatchQueue, type Carrier } from '../shared/batch-queue.js';
import { Batch, type Call } from './batch.js';
import { connect, isExhausted } from './connection.js';
import { isBase64Url, isGrant, isUrgent, type Item } from './items.js';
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

  constructor(
    private readonly pool: Pool,
    private readonly procedure: string,
  ) {}

  get poolSize(): number {
    return this.pool.options.max;
  }

  async ask(item: Item): Promise<string> {
    if (!isBase64Url(item)) throw new TypeError('Ids, fingerprints and owners are base64url.');
    const { action, bytes } = item;
    return this.queue.askFor(
      item,
      isUrgent(item),
      bytes?.length,
      action === 'sweep',
    ) as Promise<string>;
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
    const batch = new Batch(client, this.procedure, calls, (...retried) => queue.retry(...retried));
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
