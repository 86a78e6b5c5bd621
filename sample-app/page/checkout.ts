import {
  Intent,
  type IntentError,
  type Outcome,
  type SendOptions,
} from 'nestjs-idempotency-keys/client';
import type { Order, OrderRequest } from '../src/resources.js';
import { Network } from './network.js';
import type { Status } from './status.js';

/** Without protection each retry is a charge, so the page soon gives up. */
const UNPROTECTED_WAIT_MS = 5000;
const DROP = 'Your last order may have been paid. Check the ledger first. Start a new one anyway?';

type Call = (options: SendOptions) => Promise<Outcome<Order> | undefined>;

/** Pays for one order at a time. The intent keeps its key through taps, tabs and reloads. */
export class Checkout {
  // Nobody signs in to this app.
  private readonly intent = new Intent<Order>('checkout', { user: () => null });
  private readonly tabs = new BroadcastChannel('checkout');
  /** The latest call, which alone goes on retrying. */
  private asking: AbortController | undefined;

  constructor(readonly status: Status) {
    this.tabs.onmessage = () => void this.catchUp();
    addEventListener('pageshow', ({ persisted }) => persisted && void this.catchUp());
  }

  /** Shows what a reload or another tab has left, and goes on with it. */
  async catchUp(): Promise<void> {
    await this.refresh();
    if (this.status.isPending && !this.asking) void this.askAgain();
  }

  async pay(order: OrderRequest, { loseFirstReply = false, retry = true } = {}): Promise<void> {
    const { intent, status } = this;
    const network = new Network(`Tap ${++status.taps}`, loseFirstReply);
    if (status.outcome?.state === 'done') {
      network.end(status.outcome);
      return status.remark('For more, start a new order.');
    }
    const url = status.isProtected ? 'orders' : 'unprotected/orders';
    await this.ask(network, async (options) => {
      const outcome = await intent.send(url, order, retry ? options : { ...options, waitMs: 0 });
      if (outcome.state !== 'pending' || outcome.reason !== 'other-request') return outcome;
      status.remark('Your changes were not sent.');
      return intent.resume(options);
    });
  }

  askAgain(): Promise<void> {
    return this.ask(new Network('Asking again'), (options) => this.intent.resume(options));
  }

  /** Resolves to false, and says why, while the last order may still be paid. */
  async startNewOrder(): Promise<boolean> {
    const { intent, status } = this;
    const force = status.isUnprotectedOrder || (status.isStuck && !this.asking && confirm(DROP));
    const cleared = await intent.clear({ force }).catch(({ code }: IntentError) => {
      // With no storage there is nothing to clear, and the next tap says what is wrong.
      return code === 'STORAGE_FAILED' || (confirm(DROP) && intent.clear({ force: true }));
    });
    await this.refresh();
    if (!cleared) status.holdNewOrder();
    return cleared;
  }

  private async ask(network: Network, call: Call): Promise<void> {
    const own = (this.asking = new AbortController());
    const outcome = await call({
      signal: own.signal,
      waitMs: this.status.isProtected ? Infinity : UNPROTECTED_WAIT_MS,
      fetch: (url, init) => this.refresh().then(() => network.fetch(url, init)),
      onRetry: (pending) => {
        if (this.asking !== own) own.abort();
        void this.refresh(pending);
      },
    }).catch((error: IntentError) => error);
    if (this.asking === own) this.asking = undefined;

    if (outcome instanceof Error) {
      await this.refresh();
      // With this code, another tab has just paid for another cart, and its receipt is shown.
      if (outcome.code !== 'ALREADY_DONE') this.status.reportStorageFailure();
      return;
    }
    await this.refresh(outcome);
    if (outcome?.key === this.status.outcome?.key) network.end(outcome);
    else await this.catchUp();
  }

  /** Shows the stored intent, since a call's own outcome may be older than another tab's. */
  private async refresh(news?: Outcome<Order>): Promise<void> {
    const stored = await this.intent.peek().catch(() => this.status.outcome);
    const hasChanged = this.status.show(stored, news);
    if (hasChanged) this.tabs.postMessage('changed');
  }
}
