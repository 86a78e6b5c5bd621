import { AsyncLocalStorage } from 'node:async_hooks';
import { clock, sleep } from './clock.js';

const POLL_MS = 10;

/**
 * What would leave a record unknown if the process ended now: a claim from the moment that it is
 * sent, and then its attempt or its giving back, until the backend has answered the last write.
 */
export class Unsettled {
  /** Each with the number of drains that had begun before it. */
  private readonly pending = new Map<object, number>();
  private drains = 0;
  private draining: Promise<void> | undefined;
  private isClosed = false;
  /** Used only once shutdown has begun, because it slows every promise of the process down. */
  private readonly insideWork = new AsyncLocalStorage<true>();

  constructor(private waitLeftMs: number) {}

  get size(): number {
    return this.pending.size;
  }

  /** Once closed, only work that is running may make further calls. It could not end without. */
  get refusesCalls(): boolean {
    return this.isClosed && !this.insideWork.getStore();
  }

  add(one: object): void {
    if (!this.pending.has(one)) this.pending.set(one, this.drains);
  }

  delete(one: object): void {
    this.pending.delete(one);
  }

  /** A drain that waits for `one` goes on to wait for `heir`. */
  handOver(one: object, heir: object): void {
    this.pending.set(heir, this.pending.get(one) ?? this.drains);
    this.pending.delete(one);
  }

  runWork<A, T>(work: (argument: A) => T, argument: A): T {
    return this.drains === 0 ? work(argument) : this.insideWork.run(true, work, argument);
  }

  /** Waits for what is unsettled now, and lets new calls in. All drains share one time limit. */
  drain(): Promise<void> {
    return (this.draining ??= this.waitFor(this.drains++).then(() => (this.draining = undefined)));
  }

  /** Waits until nothing is unsettled, which under steady traffic means refusing new calls. */
  async close(): Promise<void> {
    // Work from before the first drain is not marked as work, so its own calls would be refused.
    await this.drain();
    this.isClosed = true;
    await this.waitFor(Infinity);
    this.insideWork.disable();
  }

  private async waitFor(lastDrain: number): Promise<void> {
    const endsAt = clock.now() + this.waitLeftMs;
    const isAwaited = (drains: number): boolean => drains <= lastDrain;
    while (Array.from(this.pending.values()).some(isAwaited) && clock.now() < endsAt) {
      await sleep(POLL_MS);
    }
    this.waitLeftMs = endsAt - clock.now();
  }
}
