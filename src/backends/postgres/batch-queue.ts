import type { Pool, PoolClient } from 'pg';
import { clock, Timeout, within } from '../../core/clock.js';
import { oncePerTurn } from '../../core/end-of-turn.js';
import { refuse, WaitingCalls } from '../waiting-calls.js';
import { Batch, type Call } from './batch.js';
import { connect, isExhausted } from './connection.js';
import { isBase64Url, isGrant, isUrgent, type Item } from './items.js';
import { hasOpenSpare, spareOf } from './side-pool.js';
import { outwait } from './slow-commits.js';

/** Enough to keep this process and the server busy at once. Past it, calls gather into larger batches. */
const MAX_CONNECTIONS = 3;
const MAX_BATCH_ITEMS = 128;
const MAX_BATCH_BYTES = 4 * 1024 * 1024;
const MAX_BUSY_PAUSE_MS = 100;
/** How often calls that wait are looked after, and how long an urgent one waits for the pool. */
const CHECK_MS = 100;

/** Sends the calls of one turn of the event loop as one statement, with one commit. */
export class BatchQueue {
  /**
   * A call is given up after this long. It is never short, because the caller has a timeout of its
   * own, and a late answer tells it more than none.
   */
  patienceMs = 5000;
  /** Once set, a connection that is overdue is closed, so that the process can end. */
  stopped = false;
  private readonly waiting = new WaitingCalls<Call>('PostgreSQL');
  private readonly maxConnections: number;
  /** The pool's connections that have been asked for, and those that carry a batch. */
  private connecting = 0;
  private sending = 0;
  private usesSpare = false;
  private isCheckDue = false;
  private readonly flushSoon = oncePerTurn(() => this.flush());

  constructor(
    private readonly pool: Pool,
    private readonly procedure: string,
  ) {
    // Commits that hang must leave the app a connection to read with.
    this.maxConnections = Math.max(1, Math.min(MAX_CONNECTIONS, pool.options.max - 1));
  }

  ask(item: Item): Promise<string> {
    return new Promise((resolve, reject) => {
      if (!isBase64Url(item)) throw new TypeError('Ids, fingerprints and owners are base64url.');
      this.enqueue({ item, askedAt: clock.now(), urgent: isUrgent(item), resolve, reject });
    });
  }

  private enqueue(call: Call): void {
    this.waiting.add(call);
    this.flushSoon();
  }

  private flush(): void {
    if (this.waiting.size === 0) return;
    if (this.needsSpare()) void this.sendOnSpare();
    while (
      this.connecting * MAX_BATCH_ITEMS < this.waiting.size &&
      this.connecting + this.sending < this.maxConnections
    ) {
      void this.sendOnPool();
    }
    if (!this.isCheckDue) clock.after(CHECK_MS, () => this.check()).unref();
    this.isCheckDue = true;
  }

  private check(): void {
    this.isCheckDue = false;
    this.waiting.refuseAskedBy(clock.now() - this.patienceMs, () => this.tooLate());
    this.flush();
  }

  private tooLate(): Error {
    const busy = isExhausted(this.pool)
      ? 'Every connection of the pool'
      : 'PostgreSQL or the record';
    return new Error(`${busy} was busy for ${this.patienceMs} ms.`);
  }

  /** Whether a lease or a save is stuck behind queries that are not ours. */
  private needsSpare(): boolean {
    const { pool } = this;
    if (!isExhausted(pool) || pool.ending || this.sending > 0 || this.usesSpare) return false;
    const call = this.waiting.firstUrgent;
    return call !== undefined && (hasOpenSpare(pool) || clock.now() - call.askedAt >= CHECK_MS);
  }

  private async sendOnPool(): Promise<void> {
    const askedAt = clock.now();
    this.connecting++;
    const client = await connect(this.pool, this.patienceMs).catch((error: unknown) => {
      this.waiting.refuseAskedBy(askedAt, () => error);
    });
    this.connecting--;
    if (client) {
      this.sending++;
      await this.send(client, this.takeBatch(false));
      this.sending--;
    }
    if (this.waiting.size > 0) this.flushSoon();
  }

  /** New claims stay behind: work that starts now would only add to the pool's queue. */
  private async sendOnSpare(): Promise<void> {
    this.usesSpare = true;
    // If the server has no room for it, the calls go on waiting for the pool.
    const client = await connect(spareOf(this.pool), this.patienceMs).catch(() => undefined);
    if (client) await this.send(client, this.takeBatch(true));
    this.usesSpare = false;
    if (client && this.waiting.size > 0) this.flushSoon();
  }

  /** Called once there is a connection, so that a call which has been rejected is never sent. */
  private takeBatch(urgentOnly: boolean): Call[] {
    const calls: Call[] = [];
    const tooOld = clock.now() - this.patienceMs;
    let bytes = 0;
    let isFull = false;
    this.waiting.takeWhile((call) => {
      // A sweep may be slow or cancelled, so nothing shares its statement.
      const alone = call.item.action === 'sweep';
      if (isFull || (alone && calls.length > 0) || (urgentOnly && !call.urgent)) return false;
      if (call.askedAt < tooOld) {
        refuse(call, this.tooLate());
      } else {
        bytes += call.item.bytes?.length ?? 0;
        isFull = calls.push(call) === MAX_BATCH_ITEMS || bytes >= MAX_BATCH_BYTES || alone;
      }
      return true;
    });
    return calls;
  }

  private async send(client: PoolClient, calls: Call[]): Promise<void> {
    if (calls.length === 0) return client.release();
    if (this.waiting.size > 0) this.flushSoon();
    const batch = new Batch(client, this.procedure, calls, this.retry);
    const sent = batch.send();
    try {
      await within(this.patienceMs, 'PostgreSQL', sent);
      client.release();
    } catch (error) {
      if (error instanceof Timeout) {
        // A claim stays open while it may land, because its caller must then give it back.
        batch.reject(error, ({ item }) => !isGrant(item));
        await outwait(this.pool, sent, () => this.stopped);
      }
      batch.reject(error);
      client.release(true);
    }
  }

  /** Waits here, not in the server, where it would hold a connection and the rest of its batch. */
  private readonly retry = (call: Call, isLocked: boolean): void => {
    if (!isLocked) return this.enqueue(call);
    const pauseMs = Math.min((clock.now() - call.askedAt) / 4, MAX_BUSY_PAUSE_MS);
    clock.after(Math.ceil(pauseMs), () => this.enqueue(call));
  };
}
