import type { Pool } from 'pg';
import { clock } from '../../core/clock.js';
import { oncePerTurn } from '../../core/end-of-turn.js';
import { withConnection, type Query } from './connection.js';
import { encodeBatch, groupOf, isBase64Url, type Item } from './items.js';

interface Call {
  readonly item: Item;
  readonly askedAt: number;
  readonly resolve: (answer: string) => void;
  readonly reject: (error: unknown) => void;
}

/** Enough to keep this process and the server busy at once. Past it, calls gather into larger batches. */
const MAX_BATCHES_IN_FLIGHT = 3;
const MAX_BATCH_ITEMS = 128;
const MAX_BATCH_BYTES = 4 * 1024 * 1024;
const MAX_BUSY_PAUSE_MS = 100;

/** Lock not available, and deadlock. */
const LOCK_ERRORS = /^(55P03|40P01)$/;
/** Bad data, a broken constraint, a limit of the server, or a trigger's own error. */
const ITEM_ERRORS = /^(22|23|54|P0)\w{3}$/;

/** Any claim of the batch may be the one that met a lock, and would hold up the next batch too. */
function withoutWaiting(call: Call): Call {
  const { item } = call;
  return item.action === 'claim' ? { ...call, item: { ...item, action: 'try_claim' } } : call;
}

/** Sends the calls of one turn of the event loop as one statement, with one commit. */
export class BatchQueue {
  /**
   * A call or a connection is given up after this long. It is never short, because the caller has
   * a timeout of its own, and a late answer tells it more than none.
   */
  patienceMs = 5000;
  private readonly waiting = new Set<Call>();
  private inFlight = 0;
  private readonly flushSoon = oncePerTurn(() => {
    while (this.waiting.size > 0 && this.inFlight < MAX_BATCHES_IN_FLIGHT) {
      const calls = this.takeBatch();
      if (calls.length > 0) void this.occupy(calls);
    }
  });

  constructor(
    private readonly pool: Pool,
    private readonly procedure: string,
  ) {}

  ask(item: Item): Promise<string> {
    return new Promise((resolve, reject) => {
      if (!isBase64Url(item)) throw new TypeError('Ids, fingerprints and owners are base64url.');
      this.enqueue({ item, askedAt: clock.now(), resolve, reject });
    });
  }

  private enqueue(call: Call): void {
    this.waiting.add(call);
    this.flushSoon();
  }

  private takeBatch(): Call[] {
    const calls: Call[] = [];
    const tooOld = clock.now() - this.patienceMs;
    let bytes = 0;
    for (const call of this.waiting) {
      // A sweep may be slow or cancelled, so nothing shares its statement.
      const alone = call.item.action === 'sweep';
      if (alone && calls.length > 0) break;
      this.waiting.delete(call);
      if (call.askedAt < tooOld) {
        call.reject(new Error(`PostgreSQL or the record was busy for ${this.patienceMs} ms.`));
        continue;
      }
      bytes += call.item.bytes?.length ?? 0;
      if (calls.push(call) === MAX_BATCH_ITEMS || bytes >= MAX_BATCH_BYTES || alone) break;
    }
    return calls.sort((a, b) => groupOf(a.item) - groupOf(b.item));
  }

  private async occupy(calls: Call[]): Promise<void> {
    this.inFlight++;
    const sending = withConnection(this.pool, this.patienceMs, (query) => this.send(calls, query));
    await sending.catch((error: unknown) => calls.forEach((call) => call.reject(error)));
    this.inFlight--;
    if (this.waiting.size > 0) this.flushSoon();
  }

  private async send(calls: Call[], query: Query): Promise<void> {
    let answers: string[];
    try {
      const values = encodeBatch(calls.map((call) => call.item));
      answers = (await query(`CALL ${this.procedure}($1, $2, $3, $4, NULL)`, values))!.split(';');
    } catch (error) {
      // After these errors the server has undone the whole batch.
      const { code = '' } = error as { code?: string };
      if (LOCK_ERRORS.test(code)) return calls.forEach((call) => this.retry(withoutWaiting(call)));
      if (!ITEM_ERRORS.test(code)) throw error;
      if (calls.length === 1) return calls[0]!.reject(error);
      await this.send(calls.slice(0, calls.length >> 1), query);
      return this.send(calls.slice(calls.length >> 1), query);
    }
    for (const [index, call] of calls.entries()) {
      if (answers[index] === 'busy') this.retry(call);
      else call.resolve(answers[index]!);
    }
  }

  /** Waits here, not in the server, where it would hold a connection and the rest of its batch. */
  private retry(call: Call): void {
    const pauseMs = Math.min((clock.now() - call.askedAt) / 4, MAX_BUSY_PAUSE_MS);
    clock.after(Math.ceil(pauseMs), () => this.enqueue(call));
  }
}
