import { clock, Timeout, type Timer } from '../../core/clock.js';

interface Waiter<Connection> {
  readonly resolve: (connection: Connection) => void;
  readonly reject: (error: unknown) => void;
  readonly timer: Timer;
}

/**
 * Asks a driver's pool for connections. A pool cannot take a request back, so one whose caller has
 * given up serves the next caller. The pool's queue then does not grow with the length of an outage.
 */
export class ConnectionRequests<Connection extends { release(): void }> {
  private readonly waiters = new Set<Waiter<Connection>>();
  private unanswered = 0;

  constructor(
    private readonly server: string,
    /** Of this many requests, each may be stuck opening a connection, and so never be answered. */
    private readonly poolSize: number,
    private readonly request: () => Promise<Connection>,
  ) {}

  connect(timeoutMs: number): Promise<Connection> {
    return new Promise((resolve, reject) => {
      const timer = clock.after(timeoutMs, () => {
        this.waiters.delete(waiter);
        reject(Timeout.of(this.server, timeoutMs));
      });
      const waiter = { resolve, reject, timer };
      this.waiters.add(waiter);
      if (this.unanswered < this.waiters.size + this.poolSize) void this.ask(waiter);
    });
  }

  private async ask(asker: Waiter<Connection>): Promise<void> {
    this.unanswered++;
    try {
      const connection = await this.request();
      const [first] = this.waiters;
      if (first) this.dismiss(first).resolve(connection);
      else connection.release();
    } catch (error) {
      const [first] = this.waiters;
      if (this.waiters.has(asker)) this.dismiss(asker).reject(error);
      // Another caller fails only if no request is left for it.
      else if (this.unanswered <= this.waiters.size) this.dismiss(first!).reject(error);
    } finally {
      this.unanswered--;
    }
  }

  private dismiss(waiter: Waiter<Connection>): Waiter<Connection> {
    this.waiters.delete(waiter);
    clock.cancel(waiter.timer);
    return waiter;
  }
}
