import { Timeout, within } from '../../core/clock.js';
import { BatchQueue, type Call, type Carrier } from '../shared/batch-queue.js';
import type { Operation } from '../shared/operations.js';
import { Batch } from './batch.js';
import { isBroken } from './errors.js';
import { connect, isExhausted, SERVER, sizeOfPool } from './pool.js';
import type { Connection, Pool } from './pool.js';
import { Session } from './session.js';
import { connectSpare, hasOpenSpare } from './side-pool.js';
import { outwait } from './slow-commits.js';
import type { Tables } from './tables.js';

/** Whether the call would make its caller the record's owner. */
const isGrant = ({ operation }: Call): boolean =>
  operation.action === 'claim' || operation.action === 'takeOver';

/** Sends each batch on a connection of the app's pool. */
export class MysqlCarrier implements Carrier<Operation, Connection> {
  readonly server = SERVER;
  readonly queue: BatchQueue<Operation, Connection> = new BatchQueue(this);
  /** Once set, a connection that is overdue is closed, so that the process can end. */
  stopped = false;

  readonly spare = {
    isOpen: (): boolean => hasOpenSpare(this.pool),
    connect: (timeoutMs: number): Promise<Connection> => connectSpare(this.pool, timeoutMs),
  };

  constructor(
    readonly pool: Pool,
    readonly tables: Tables,
  ) {}

  get poolSize(): number {
    return sizeOfPool(this.pool);
  }

  isExhausted(): boolean {
    return isExhausted(this.pool);
  }

  connect(timeoutMs: number): Promise<Connection> {
    return connect(this.pool, timeoutMs);
  }

  release(connection: Connection): void {
    connection.release();
  }

  async send(connection: Connection, calls: Call[]): Promise<void> {
    const { queue } = this;
    const session = new Session(connection);
    const batch = new Batch(session, this.tables, calls, (call) => queue.retry(call, true));
    const sent = batch.send().then(() => {
      // Only a new connection leaves a primary that was demoted.
      if (batch.refusal) throw batch.refusal;
      return session.release();
    });
    try {
      await within(queue.patienceMs, SERVER, sent);
    } catch (error) {
      if (error instanceof Timeout) {
        session.sendNoMore(error);
        // A claim stays open while it may land, because its caller must then give it back.
        for (const call of batch.takeOpen((each) => !isGrant(each))) call.reject(error);
        await outwait(this.pool, connection.threadId, sent, () => this.stopped);
      }
      session.close();
      // The driver never tests an idle connection, so it may have died in the pool.
      const wasDead = !session.hasAnswered && isBroken(error);
      for (const call of batch.takeOpen()) {
        if (wasDead) queue.retry({ ...call, mayHaveWritten: true }, true);
        else call.reject(error);
      }
    }
  }
}
