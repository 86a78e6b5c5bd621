import { BatchQueue, type Carrier } from '../shared/batch-queue.js';
import { Batch, type Call, type Outlet } from './batch.js';
import type { Request } from './change.js';
import { SERVER } from './commands.js';
import { isFromServer } from './errors.js';
import type { Records } from './records.js';

/** The driver lends no connection: it picks one for each command. So a batch is given the collections. */
export class MongoCarrier implements Carrier<Request, Records>, Outlet {
  readonly server = SERVER;
  readonly poolSize = Infinity;
  readonly queue: BatchQueue<Request, Records> = new BatchQueue(this);
  private isOutOfReach = false;

  constructor(
    private readonly records: Records,
    readonly isExhausted: () => boolean,
  ) {}

  /** In an outage, calls are kept from the driver, so that it is certain that they wrote nothing. */
  async connect(): Promise<Records> {
    if (this.isOutOfReach) await this.records.commands.run({ ping: 1 });
    this.isOutOfReach = false;
    return this.records;
  }

  send(records: Records, calls: Call[]): Promise<void> {
    return new Batch(records, this).send(calls);
  }

  release(): void {}

  retry(call: Call, afterPause: boolean): void {
    this.queue.retry(call, afterPause);
  }

  noteFailure(error: unknown): void {
    this.isOutOfReach ||= !isFromServer(error);
  }
}
