import { setTimeout as sleep } from 'node:timers/promises';
import type { AppProcess } from './app-process.js';
import { Dice } from './dice.js';
import { LEASE_MS, spell, type Mishap, type Order } from './protocol.js';
import { MODES, type Settings } from './settings.js';
import { Tally } from './tally.js';

const MAX_CLIENTS = 96;
/** A short run has fewer clients, and leaves more of the machine to others. */
const MIN_KEYS_PER_CLIENT = 25;
/** A client that hears nothing for this long asks again, but still takes note of a late reply. */
const PATIENCE_MS = 700;
/** Outside transactional mode. It is enough to outlast most faults. */
const MAX_RETRIES = 10;
/** New keys keep coming while faults are due, up to this many more than were asked for. */
const MAX_EXTRA_KEYS = 1_000_000;
/** Of the abandoned checkouts that got their reply, one in this many is sent again at the end. */
const LATE_SAMPLE = 20;

/** Replies that say nothing of the result, and that the run gives cause for. */
const REFUSALS = new Set([
  '409 IDEMPOTENCY_IN_PROGRESS',
  '409 IDEMPOTENCY_OUTCOME_UNKNOWN',
  '503 IDEMPOTENCY_STORE_UNAVAILABLE',
  '503 PROVIDER_BUSY',
  '502 PROVIDER_ERROR',
]);

export interface Payment {
  readonly key: string;
  readonly order: Order;
  /** The different replies that clients got, spelled. Refusals are left out. */
  readonly replies: Set<string>;
}

/** Sends each key several times, and remembers the replies. */
export class Clients {
  readonly payments: Payment[] = [];
  readonly outcomes = new Tally();
  private readonly inFlight = new Set<Promise<void>>();
  /** The checkouts whose clients sent one request and no more. */
  readonly abandoned = new Set<string>();
  private keysSent = 0;

  constructor(
    private readonly apps: readonly AppProcess[],
    private readonly settings: Settings,
    private readonly signal: AbortSignal,
  ) {}

  /** From 0, and 1 when as many keys as were asked for are out. */
  get progress(): number {
    return this.keysSent / this.settings.keys;
  }

  async run(faultsAreDue: () => boolean): Promise<void> {
    const { keys } = this.settings;
    const client = async (): Promise<void> => {
      while (this.keysSent < keys + (faultsAreDue() ? MAX_EXTRA_KEYS : 0)) {
        await this.pay(`key-${this.keysSent++}`);
      }
    };
    const length = Math.min(MAX_CLIENTS, Math.ceil(keys / MIN_KEYS_PER_CLIENT));
    await Promise.all(Array.from({ length }, client));
  }

  /** Waits for the requests whose clients have moved on. */
  async drain(): Promise<void> {
    await Promise.all(this.inFlight);
  }

  /**
   * Sends finished checkouts again: all that have no reply yet, and a sample of the other abandoned
   * ones. Resolves to the keys that got no reply this time.
   */
  async retryLate(finished: readonly Payment[]): Promise<Set<string>> {
    const isSampled = (key: string): boolean =>
      this.abandoned.has(key) && new Dice(this.settings.seed, `late ${key}`).oneIn(LATE_SAMPLE);
    const due = finished.filter(({ key, replies }) => replies.size === 0 || isSampled(key));
    const unanswered = new Set<string>();
    const client = async (_: unknown, firstApp: number): Promise<void> => {
      for (let payment = due.pop(); payment; payment = due.pop()) {
        const late = { ...payment, replies: new Set<string>() };
        await this.retry(late, firstApp, MAX_RETRIES);
        if (late.replies.size === 0) unanswered.add(payment.key);
        for (const reply of late.replies) payment.replies.add(reply);
      }
    };
    await Promise.all(Array.from({ length: MAX_CLIENTS }, client));
    return unanswered;
  }

  open(key: string, order: Order): Payment {
    const payment = { key, order, replies: new Set<string>() };
    this.payments.push(payment);
    return payment;
  }

  /** Never rejects. */
  send(payment: Payment, app: AppProcess, mishap?: Mishap, hangUp?: AbortSignal): Promise<void> {
    const headers = { 'idempotency-key': payment.key, ...(mishap && { 'x-mishap': mishap }) };
    const { server, work } = MODES[this.settings.mode];
    const hasTransactions = server === 'postgres' && work !== 'plain';
    const sending = app
      .post(work === 'steps' ? '/checkouts' : '/payments', payment.order, headers, hangUp)
      .then(
        (reply) => {
          const code = /"code":"(\w+)"/.exec(reply.body)?.[1];
          const outcome = `${reply.status} ${code ?? (reply.replayed ? 'replayed' : 'first')}`;
          // In a transaction, the handler's own INSERT fails when its connection is cut.
          const insertFailed = hasTransactions && outcome === '500 first';
          this.outcomes.add(insertFailed ? '500 from the INSERT' : outcome);
          if (!REFUSALS.has(outcome) && !insertFailed) payment.replies.add(spell(reply));
        },
        () => this.outcomes.add('no reply'),
      )
      .finally(() => this.inFlight.delete(sending));
    this.inFlight.add(sending);
    return sending;
  }

  /** Goes round the processes until the key has a reply, or `limit` requests have been sent. */
  async retry(payment: Payment, firstApp: number, limit: number): Promise<void> {
    for (let tries = 0; payment.replies.size === 0 && tries < limit; tries++) {
      await sleep(Math.min(10 * 2 ** tries, 300), undefined, { signal: this.signal });
      await patiently(this.send(payment, this.appAt(firstApp + tries)));
    }
  }

  private async pay(key: string): Promise<void> {
    this.signal.throwIfAborted();
    const dice = new Dice(this.settings.seed, key);
    const workMs = dice.oneIn(500) ? 2 * LEASE_MS : dice.between(0, 10);
    const { work } = MODES[this.settings.mode];
    const untilAnswered = work === 'transaction';
    const inSteps = work === 'steps';
    // A transaction is rolled back by any error, so there a declined card would leave no row.
    const declined = dice.oneIn(20) && !untilAnswered;
    const payment = this.open(key, { workMs, declined, ...(inSteps && { flaky: true }) });

    const first = dice.between(0, 2);
    const mishap = dice.oneIn(50) ? 'busy' : dice.oneIn(200) ? 'error' : undefined;
    const hangUp = dice.oneIn(50) ? AbortSignal.timeout(dice.between(1, 20)) : undefined;
    const taps = [this.send(payment, this.appAt(first), mishap, hangUp)];
    if (inSteps && dice.oneIn(3)) {
      this.abandoned.add(key);
      return patiently(taps[0]!);
    }
    for (let more = dice.between(0, 2); more > 0; more--) {
      taps.push(this.send(payment, this.appAt(first + dice.between(0, 2))));
    }
    await patiently(Promise.all(taps));

    const retries = untilAnswered ? Infinity : !inSteps && dice.oneIn(10) ? 0 : MAX_RETRIES;
    await this.retry(payment, first + 1, retries);
    await patiently(this.send(payment, this.appAt(first + 2)));
    // A much later repeat finds out whether a record outlived the faults since.
    if (dice.oneIn(4)) {
      const earlier = this.payments[dice.between(0, this.payments.length - 1)]!;
      // Not a key of a handover, whose steps it would upset, nor one that is left to the background.
      const mayRepeat = earlier.key.startsWith('key-') && !this.abandoned.has(earlier.key);
      if (mayRepeat) await patiently(this.send(earlier, this.appAt(first)));
    }
  }

  /** As a load balancer would, skips a process that is down. It cannot tell one that is paused. */
  private appAt(turn: number): AppProcess {
    const up = this.apps.filter((app) => app.isUp);
    return up[turn % up.length] ?? this.apps[0]!;
  }
}

function patiently(step: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, PATIENCE_MS);
    void step.then(() => (clearTimeout(timer), resolve()));
  });
}
