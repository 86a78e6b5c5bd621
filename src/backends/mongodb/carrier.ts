import { BatchQueue, type Carrier } from '../shared/batch-queue.js';
import { Batch } from './batch.js';
import type { Request } from './change.js';
import { SERVER } from './commands.js';
import { isFromServer } from './errors.js';
import { claimPlainly, finishPlainly, sortCalls } from './plain-calls.js';
import type { Records } from './records.js';
import { Sender, type Call, type Outlet } from './sender.js';

/** The driver picks a connection for each command by itself, so `Records` stands in for one here. */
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

  async send(records: Records, calls: Call[]): Promise<void> {
    const sender = new Sender(records, this);
    const { claims, finishes, others } = sortCalls(calls);
    await Promise.all([
      sender.attempt(claims, () => claimPlainly(sender, claims)),
      sender.attempt(finishes, () => finishPlainly(sender, finishes)),
      sender.attempt(others, () => new Batch(sender).send(others)),
    ]);
  }

  release(): void {}

  retry(call: Call, afterPause: boolean): void {
    this.queue.retry(call, afterPause);
  }

  noteFailure(error: unknown): void {
    this.isOutOfReach ||= !isFromServer(error);
  }
}
