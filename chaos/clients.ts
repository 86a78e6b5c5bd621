import { setTimeout as sleep } from 'node:timers/promises';
import type { AppProcess } from './app-process.js';
import { Dice } from './dice.js';
import type { HttpReply } from './http-client.js';
import { spell, type Mishap, type Order } from './protocol.js';
import {
  allowsUnknown,
  HAS_TRANSACTIONS,
  MODES,
  slownessOf,
  timesOf,
  type Settings,
} from './settings.js';
import { Tally } from './tally.js';

const MAX_CLIENTS = 96;
/** A short run has fewer clients, and leaves more of the machine to others. */
const MIN_KEYS_PER_CLIENT = 25;
/** A client that hears nothing for this long asks again, but still takes note of a late reply. */
const PATIENCE_MS = 700;
/** Enough to outlast most faults. In transactional mode, retries have no limit. */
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
  '500 from the INSERT',
  '503 from a closing server',
]);

/** What Fastify answers by itself once it is closing, before any route. */
const CLOSING_BODY =
  '{"error":"Service Unavailable","message":"Service Unavailable","statusCode":503}';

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

  /** The keys sent so far, as a share of those asked for. */
  get progress(): number {
    return this.keysSent / this.settings.keys;
  }

  /** `onKey` hears how many keys are out, with each new one. */
  async run(faultsAreDue: () => boolean, onKey: (keysSent: number) => void): Promise<void> {
    const { keys, mode } = this.settings;
    const client = async (): Promise<void> => {
      while (this.keysSent < keys + (faultsAreDue() ? MAX_EXTRA_KEYS : 0)) {
        const key = `key-${this.keysSent++}`;
        onKey(this.keysSent);
        await this.pay(key);
      }
    };
    // On a slow store each client waits longer, so it takes more of them to keep it busy. But more
    // checkouts, with their many writes, would keep every write past its timeout.
    const crowd = MODES[mode].work === 'steps' ? 1 : slownessOf(this.settings);
    const length = Math.min(MAX_CLIENTS * crowd, Math.ceil(keys / MIN_KEYS_PER_CLIENT));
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
        await this.retry(late, firstApp);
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
  send(payment: Payment, app: AppProcess, mishap?: Mishap, hangUpMs?: number): Promise<void> {
    const headers = { 'idempotency-key': payment.key, ...(mishap && { 'x-mishap': mishap }) };
    const path = MODES[this.settings.mode].work === 'steps' ? '/checkouts' : '/payments';
    const sending = app
      .post({ path, body: payment.order, headers, hangUpMs })
      .then(
        ({ reply, whileStopping }) => {
          const outcome = this.outcomeOf(reply, whileStopping);
          this.outcomes.add(outcome);
          if (!REFUSALS.has(outcome)) payment.replies.add(spell(reply));
        },
        () => this.outcomes.add('no reply'),
      )
      .finally(() => this.inFlight.delete(sending));
    this.inFlight.add(sending);
    return sending;
  }

  /** Sends keys once more, which finds out whether their records outlived the faults since. */
  async repeat(payments: readonly Payment[], firstApp = 0): Promise<void> {
    // A repeat would upset the order of a handover, or finish work that is left to the background.
    const due = payments.filter(({ key }) => key.startsWith('key-') && !this.abandoned.has(key));
    await patiently(
      this.settings,
      Promise.all(due.map((each, at) => this.send(each, this.appAt(firstApp + at)))),
    );
  }

  /** Goes round the processes until the key has a reply, or `limit` requests have been sent. */
  async retry(payment: Payment, firstApp: number, limit = this.retryLimit): Promise<void> {
    for (let tries = 0; payment.replies.size === 0 && tries < limit; tries++) {
      await sleep(Math.min(10 * 2 ** tries, 300), undefined, { signal: this.signal });
      await patiently(this.settings, this.send(payment, this.appAt(firstApp + tries)));
    }
  }

  private get retryLimit(): number {
    return MODES[this.settings.mode].work === 'transaction' ? Infinity : MAX_RETRIES;
  }

  private outcomeOf({ status, body, replayed }: HttpReply, whileStopping: boolean): string {
    const code = /"code":"(\w+)"/.exec(body)?.[1];
    if (code) return `${status} ${code}`;
    if (replayed) return `${status} replayed`;
    if (status === 503 && whileStopping && body === CLOSING_BODY)
      return '503 from a closing server';
    const { server, work } = MODES[this.settings.mode];
    // In a transaction, the handler's own INSERT fails when its connection is cut.
    const insertFailed = status === 500 && HAS_TRANSACTIONS.includes(server) && work !== 'plain';
    return insertFailed ? '500 from the INSERT' : `${status} first`;
  }

  private async pay(key: string): Promise<void> {
    this.signal.throwIfAborted();
    const dice = new Dice(this.settings.seed, key);
    const workMs = dice.oneIn(500) ? 2 * timesOf(this.settings).leaseMs : dice.between(0, 10);
    const { work } = MODES[this.settings.mode];
    const inSteps = work === 'steps';
    // A transaction is rolled back by any error, so there a declined card would leave no row.
    const declined = dice.oneIn(20) && work !== 'transaction';
    const payment = this.open(key, { workMs, declined, ...(inSteps && { flaky: true }) });

    const anyApp = (): number => dice.between(0, this.apps.length - 1);
    const first = anyApp();
    // An error after the charge leaves a key unknown by design.
    const mayFail = allowsUnknown(this.settings);
    const mishap = dice.oneIn(50) ? 'busy' : dice.oneIn(200) && mayFail ? 'error' : undefined;
    const hangUpMs = dice.oneIn(50) ? dice.between(1, 20) : undefined;
    const taps = [this.send(payment, this.appAt(first), mishap, hangUpMs)];
    if (inSteps && dice.oneIn(3)) {
      this.abandoned.add(key);
      return patiently(this.settings, taps[0]!);
    }
    for (let more = dice.between(0, 2); more > 0; more--) {
      taps.push(this.send(payment, this.appAt(anyApp())));
    }
    await patiently(this.settings, Promise.all(taps));

    const givesUp = work === 'plain' && dice.oneIn(10);
    if (!givesUp) await this.retry(payment, first + 1);
    await patiently(this.settings, this.send(payment, this.appAt(first + 2)));
    if (dice.oneIn(4)) {
      const earlier = this.payments[dice.between(0, this.payments.length - 1)]!;
      await this.repeat([earlier], first);
    }
  }

  /** As a load balancer would, skips a process that is down. It cannot tell one that is paused or stopping. */
  private appAt(turn: number): AppProcess {
    const up = this.apps.filter((app) => app.isUp);
    return up[turn % up.length] ?? this.apps[0]!;
  }
}

/** Waits for `step`, but no longer than a client would. The step itself goes on. */
function patiently(settings: Settings, step: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, PATIENCE_MS * slownessOf(settings));
    void step.then(() => (clearTimeout(timer), resolve()));
  });
}
