import { clock } from '../../core/clock.js';
import { oncePerTurn } from '../../core/end-of-turn.js';
import { isUrgent, sizeOf, type Operation } from './operations.js';
import { refuse, WaitingCalls, type WaitingCall } from './waiting-calls.js';

/** A backend may have operations of its own beside the common ones. */
export interface Call<Given = Operation> extends WaitingCall {
  readonly operation: Given;
  readonly bytes: number;
  /** Set for one that may be slow or cancelled, so that nothing shares its statement. */
  readonly goesAlone: boolean;
  readonly resolve: (answer: unknown) => void;
}

/** How one database's batches travel. */
export interface Carrier<Given, Connection> {
  readonly server: string;
  /** How many connections the app's pool may open. */
  readonly poolSize: number;
  /** Whether a request for a connection would have to wait until somebody gives one back. */
  isExhausted(): boolean;
  connect(timeoutMs: number): Promise<Connection>;
  /** Settles each call or has it retried, and gives the connection back. Never rejects. */
  send(connection: Connection, calls: Call<Given>[]): Promise<void>;
  /** Gives back a connection for which no call was left. */
  release(connection: Connection): void;
  /** One connection beside the pool, for leases and saves while the app's queries take all of it. */
  readonly spare?: {
    isOpen(): boolean;
    /** Rejects once the app has ended its pool. */
    connect(timeoutMs: number): Promise<Connection>;
  };
}

/** Enough to keep this process and the server busy at once. Past it, calls gather into larger batches. */
const MAX_CONNECTIONS = 3;
const MAX_BATCH_CALLS = 128;
const MAX_BATCH_BYTES = 4 * 1024 * 1024;
const MAX_BUSY_PAUSE_MS = 100;
/** How often calls that wait are looked after, and how long an urgent one waits for the pool. */
const CHECK_MS = 100;

/**
 * Gathers calls into batches, each of which needs one commit. A batch goes when it is full, or at
 * the end of the event loop's turn: a first call that went ahead would cost a statement more.
 */
export class BatchQueue<Given, Connection> {
  /**
   * A call is given up after this long. It is never short, because the caller has a timeout of its
   * own, and a late answer tells it more than none.
   */
  patienceMs = 5000;
  private readonly waiting: WaitingCalls<Call<Given>>;
  /** The pool's connections that have been asked for, and those that carry a batch. */
  private connecting = 0;
  private sending = 0;
  private usesSpare = false;
  private isCheckDue = false;
  private readonly flushSoon = oncePerTurn(() => this.flush());

  constructor(private readonly carrier: Carrier<Given, Connection>) {
    this.waiting = new WaitingCalls(carrier.server);
  }

  useTimeout(storeTimeoutMs: number): void {
    this.patienceMs = Math.max(this.patienceMs, storeTimeoutMs);
  }

  ask(operation: Given & Operation): Promise<unknown> {
    const goesAlone = operation.action === 'sweep';
    return this.askFor(operation, isUrgent(operation), sizeOf(operation), goesAlone);
  }

  askFor(operation: Given, urgent: boolean, bytes = 0, goesAlone = false): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.enqueue({ operation, askedAt: clock.now(), urgent, bytes, goesAlone, resolve, reject });
    });
  }

  /**
   * Takes a call that must be sent again. One whose record is locked waits here, not in the server,
   * where it would hold a connection and the rest of its batch.
   */
  retry(call: Call<Given>, isLocked: boolean): void {
    if (!isLocked) return this.enqueue(call);
    const pauseMs = Math.min((clock.now() - call.askedAt) / 4, MAX_BUSY_PAUSE_MS);
    clock.after(Math.ceil(pauseMs), () => this.enqueue(call));
  }

  private enqueue(call: Call<Given>): void {
    this.waiting.add(call);
    // A full batch that goes now keeps the server busy while this process reads the next answer.
    const isFull = this.waiting.size === MAX_BATCH_CALLS;
    // With a single connection, a batch that went at once would hold up the turn's other calls. And
    // SQLite answers without I/O, so a loop of calls would never let the event loop turn.
    if (isFull && this.maxConnections > 1) this.flush();
    else this.flushSoon();
  }

  /** Commits that hang must leave the app a connection to read with. */
  private get maxConnections(): number {
    return Math.max(1, Math.min(MAX_CONNECTIONS, this.carrier.poolSize - 1));
  }

  private flush(): void {
    if (this.waiting.size === 0) return;
    if (this.needsSpare()) void this.sendOnSpare();
    while (
      this.connecting * MAX_BATCH_CALLS < this.waiting.size &&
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
    const { carrier } = this;
    const busy = carrier.isExhausted()
      ? 'Every connection of the pool'
      : `${carrier.server} or the record`;
    return new Error(`${busy} was busy for ${this.patienceMs} ms.`);
  }

  /** Whether a lease or a save is stuck behind queries that are not ours. */
  private needsSpare(): boolean {
    const { carrier } = this;
    if (!carrier.spare || this.sending > 0 || this.usesSpare || !carrier.isExhausted())
      return false;
    const call = this.waiting.firstUrgent;
    return call !== undefined && (carrier.spare.isOpen() || clock.now() - call.askedAt >= CHECK_MS);
  }

  private async sendOnPool(): Promise<void> {
    const askedAt = clock.now();
    this.connecting++;
    const connection = await this.carrier.connect(this.patienceMs).catch((error: unknown) => {
      this.waiting.refuseAskedBy(askedAt, () => error);
    });
    this.connecting--;
    if (connection) {
      this.sending++;
      await this.send(connection, this.takeBatch(false));
      this.sending--;
    }
    if (this.waiting.size > 0) this.flushSoon();
  }

  /** New claims stay behind: work that starts now would only add to the pool's queue. */
  private async sendOnSpare(): Promise<void> {
    this.usesSpare = true;
    // If the server has no room for it, the calls go on waiting for the pool.
    const connection = await this.carrier.spare!.connect(this.patienceMs).catch(() => undefined);
    if (connection) await this.send(connection, this.takeBatch(true));
    this.usesSpare = false;
    if (connection && this.waiting.size > 0) this.flushSoon();
  }

  /** Called once there is a connection, so that a call which has been rejected is never sent. */
  private takeBatch(urgentOnly: boolean): Call<Given>[] {
    const calls: Call<Given>[] = [];
    const tooOld = clock.now() - this.patienceMs;
    let bytes = 0;
    let isFull = false;
    this.waiting.takeWhile((call) => {
      const { goesAlone } = call;
      if (isFull || (goesAlone && calls.length > 0) || (urgentOnly && !call.urgent)) return false;
      if (call.askedAt < tooOld) {
        refuse(call, this.tooLate());
      } else {
        bytes += call.bytes;
        isFull = calls.push(call) === MAX_BATCH_CALLS || bytes >= MAX_BATCH_BYTES || goesAlone;
      }
      return true;
    });
    return calls;
  }

  private send(connection: Connection, calls: Call<Given>[]): Promise<void> | void {
    if (calls.length === 0) return this.carrier.release(connection);
    if (this.waiting.size > 0) this.flushSoon();
    return this.carrier.send(connection, calls);
  }
}
