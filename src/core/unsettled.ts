import { AsyncLocalStorage } from 'node:async_hooks';
import { clock, sleep, type Timer } from './clock.js';

const POLL_MS = 10;
/** A hook that closes a client does so at once. One that takes longer may be waiting for traffic. */
const PAUSE_MS = 250;
/** A hook may be what ends running work, so the waits before hooks leave this share for its save. */
const SHARE_AFTER_HOOKS = 0.2;

/** Objects are marked and counted. In a busy `Set`, its outgrown tables would keep requests alive. */
const PERIOD = Symbol('unsettled since');
type Counted = object & { [PERIOD]?: number | undefined };

interface Pause {
  readonly ended: Promise<void>;
  readonly end: () => void;
  timer?: Timer;
}

function newPause(): Pause {
  let end!: () => void;
  const ended = new Promise<void>((resolve) => (end = resolve));
  return { ended, end };
}

/**
 * What would leave a record unknown if the process ended now: a claim from the moment that it is
 * sent, and then its attempt or its giving back, until the backend has answered the last write.
 */
export class Unsettled {
  /** How many are unsettled from before the first drain, from between it and the second, and so on. */
  private readonly counts = [0];
  private draining: Promise<void> | undefined;
  private isClosed = false;
  private pause: Pause | undefined;
  private waitLeftMs: number;
  /** Used only once shutdown has begun, because it slows every promise of the process down. */
  private readonly insideWork = new AsyncLocalStorage<true>();

  constructor(private readonly waitMs: number) {
    this.waitLeftMs = waitMs;
  }

  get size(): number {
    return this.counts.reduce((sum, count) => sum + count);
  }

  /** Once closed, only work that is running may make further calls. It could not end without. */
  get refusesCalls(): boolean {
    return this.isClosed && !this.insideWork.getStore();
  }

  /** What a new call has to wait for, if calls are paused. */
  get pauseOfCalls(): Promise<void> | undefined {
    return this.pause && !this.insideWork.getStore() ? this.pause.ended : undefined;
  }

  add(one: Counted): void {
    if (one[PERIOD] === undefined) this.counts[(one[PERIOD] = this.counts.length - 1)]!++;
  }

  delete(one: Counted): void {
    if (one[PERIOD] !== undefined) this.counts[one[PERIOD]]!--;
    one[PERIOD] = undefined;
  }

  /** A drain that waits for `one` goes on to wait for `heir`. */
  handOver(one: Counted, heir: Counted): void {
    heir[PERIOD] = one[PERIOD];
    one[PERIOD] = undefined;
  }

  runWork<A, T>(work: (argument: A) => T, argument: A): T {
    return this.counts.length === 1 ? work(argument) : this.insideWork.run(true, work, argument);
  }

  /** Waits for what is unsettled now, and lets new calls in. All drains share one time limit. */
  drain(): Promise<void> {
    this.draining ??= this.waitFor(this.counts.push(0) - 1).then(() => (this.draining = undefined));
    return this.draining;
  }

  /** Calls a hook that may close the app's client, at a moment when nothing is unsettled. */
  async runWhenSettled(hook: () => unknown): Promise<unknown> {
    await this.drain();
    const pause = (this.pause ??= newPause());
    clock.cancel(pause.timer);
    await this.waitFor(Infinity);
    clock.cancel(pause.timer);
    pause.timer = clock.after(PAUSE_MS, () => this.endPause()).unref();
    return this.runWork(hook, undefined);
  }

  endPause(): void {
    clock.cancel(this.pause?.timer);
    this.pause?.end();
    this.pause = undefined;
  }

  /** Waits until nothing is unsettled, which under steady traffic means refusing new calls. */
  async close(): Promise<void> {
    // Work from before the first drain is not marked as work, so its own calls would be refused.
    await this.drain();
    this.isClosed = true;
    await this.waitFor(Infinity);
  }

  /** Lets the process's promises run at full speed again. */
  stop(): void {
    this.insideWork.disable();
  }

  private async waitFor(periods: number): Promise<void> {
    const endsAt = clock.now() + this.waitLeftMs;
    const keptMs = this.isClosed ? 0 : this.waitMs * SHARE_AFTER_HOOKS;
    while (this.counts.slice(0, periods).some(Boolean) && clock.now() < endsAt - keptMs) {
      await sleep(POLL_MS);
    }
    this.waitLeftMs = endsAt - clock.now();
  }
}
