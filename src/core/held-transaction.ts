import type { OpenTransaction } from './backend.js';
import { clock, MAX_TIMER_MS, Timeout, type Timer } from './clock.js';
import type { Grant } from './grant.js';
import { isolationOf, type Policy } from './policy.js';

/** A transaction's one write on its record. False if the record is no longer the attempt's. */
export type Save = (open: OpenTransaction) => Promise<boolean>;

/**
 * A backend's transaction ends with its callback. This holds it open past the work, until the
 * attempt knows whether to commit: `run` the work once, and then `close`. At the attempt's
 * `maxRunMs` it is rolled back, whatever it is waiting for.
 */
export class HeldTransaction {
  hasBegun = false;
  /** Set if it was open when `maxRunMs` passed. */
  overrun: Timeout | undefined;
  /** Resolves only for a confirmed commit. */
  private closed!: Promise<void>;
  private decide!: (save: Save | undefined) => void;
  private readonly decision = new Promise<Save | undefined>((resolve) => (this.decide = resolve));
  private readonly abort = new AbortController();
  /** Ends the current wait: for the beginning, the work, the decision or the save. */
  private interrupt: ((error: unknown) => void) | undefined;
  private flush: OpenTransaction['flush'];
  private timer: Timer | undefined;

  constructor(
    private readonly grant: Grant,
    private readonly option: Policy['transaction'] | undefined,
    private readonly onOverrun: (cause: Timeout) => void,
  ) {}

  /**
   * Settles as the work does, and work that throws is rolled back. Rejects if it cannot begin.
   * `work` passes the app's own work through `completed`.
   */
  run<T>(work: (tx: unknown) => Promise<T>): Promise<T> {
    const { runtime, call } = this.grant;
    const { signal } = this.abort;
    return new Promise((resolve, reject) => {
      // The work starts inside the callback, where a library may have set its async context.
      const body = async (open: OpenTransaction): Promise<void> => {
        signal.throwIfAborted();
        this.hasBegun = true;
        this.flush = open.flush;
        const working = work(open.tx);
        resolve(working);
        await working;
        await this.bounded(this.saveAsDecided(open));
      };
      this.interrupt = reject;
      this.watchTime();
      signal.throwIfAborted();
      const limit = { signal, withinMs: this.leftMs };
      this.closed = runtime.backend.transactions!.run(isolationOf(this.option), body, limit);
      const stopTimer = (): void => clock.cancel(this.timer);
      this.closed.then(stopTimer, (error: unknown) => {
        stopTimer();
        if (!this.hasBegun && !signal.aborted) runtime.events.emit('storeUnavailable', call, error);
        reject(error);
      });
    });
  }

  /**
   * Settles as the app's work does, but rejects at `maxRunMs`. Writes that a library holds back go
   * out before anybody reads the value, which may gain its generated id from them.
   */
  completed<T>(working: T): Promise<Awaited<T>> {
    const { flush } = this;
    if (!flush) return this.bounded(working);
    return this.bounded(Promise.resolve(working).then((value) => flush().then(() => value)));
  }

  /** Settles as `pending` does, but rejects at `maxRunMs`. The work behind it goes on. */
  private bounded<T>(pending: T): Promise<Awaited<T>> {
    return new Promise((resolve, reject) => {
      this.interrupt = reject;
      Promise.resolve(pending).then(resolve, reject);
    });
  }

  /** Keeps the transaction from beginning. One that has begun goes on. */
  withdraw(reason: Error): void {
    if (!this.hasBegun) this.stop(reason);
  }

  /** Commits with `save`, and rolls back without. Rejects unless a commit is confirmed in time. */
  close(save?: Save): Promise<void> {
    this.decide(save);
    return this.grant.runtime.inTime(this.closed).catch((error: unknown) => {
      // A connection that does not answer must not keep its slot.
      if (error instanceof Timeout) this.stop(error);
      throw error;
    });
  }

  private async saveAsDecided(open: OpenTransaction): Promise<void> {
    const save = await this.decision;
    if (!save || this.overrun) throw new Error('The transaction was rolled back.');
    // An interceptor may have changed an entity since the work returned.
    if (open.flush) await open.flush();
    if (await save(open)) return;
    throw new Error('Another attempt took the key over, so the transaction was rolled back.');
  }

  /** Counted from the claim, like the renewals of the lease. */
  private get leftMs(): number {
    const { askedAt, call } = this.grant;
    return Math.ceil(askedAt + call.policy.maxRunMs - clock.now());
  }

  private watchTime(): void {
    if (this.abort.signal.aborted) return;
    const { runtime, call } = this.grant;
    const { maxRunMs } = call.policy;
    const { leftMs } = this;
    clock.cancel(this.timer);
    if (leftMs > 0) {
      this.timer = clock.after(Math.min(leftMs, MAX_TIMER_MS), () => this.watchTime()).unref();
      return;
    }
    const cause = new Timeout(`The transaction had not ended at maxRunMs, ${maxRunMs} ms.`);
    runtime.events.emit('saveFailed', call, cause);
    if (!this.hasBegun) return this.stop(cause);
    this.overrun = cause;
    this.stop(runtime.framework.exceptionFor({ kind: 'not-committed', cause }));
    this.onOverrun(cause);
  }

  private stop(reason: unknown): void {
    clock.cancel(this.timer);
    this.abort.abort(reason);
    this.interrupt?.(reason);
  }
}
