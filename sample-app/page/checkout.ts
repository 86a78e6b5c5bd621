import { HTTPError } from 'ky';
import type { Courier, Order, OrderRequest } from '../src/resources.js';
import type { Cart } from './cart.js';
import { announce, byId, dollars, type Tone } from './dom.js';
import type { Ledger } from './ledger.js';
import { postOnce } from './post-once.js';
import { clearTimeline, TimelineRow } from './timeline.js';

/** Final answers, by code or else by status. A caller mismatch is a 422 too, but may hide a charge. */
const REFUSALS: Record<string, string> = {
  402: 'Your card was declined. Start a new order to try another card.',
  IDEMPOTENCY_PAYLOAD_MISMATCH:
    'This differs from what you first sent. Start a new order to buy it.',
};
const UNCONFIRMED = 'We are confirming your order. Please do not order again.';

async function refusalOf(error: unknown): Promise<string | undefined> {
  if (!(error instanceof HTTPError)) return undefined;
  const { code } = await error.response.json<{ code?: string }>();
  return REFUSALS[code ?? error.response.status];
}

/** Short, to be easy to compare by eye. A real client uses `crypto.randomUUID()`. */
function newKey(): string {
  const [number] = crypto.getRandomValues(new Uint32Array(1));
  return number!.toString(16).padStart(8, '0');
}

/** One intent to pay. It has one key, however often it is sent. */
export class Checkout {
  readonly key = newKey();
  /** The page has no field for this: only a scenario changes it. */
  courier: Courier = 'good';
  private readonly left = new AbortController();
  private taps = 0;
  private firstBody: OrderRequest | undefined;
  private answered = false;

  constructor(
    private readonly url: string,
    private readonly cart: Cart,
    private readonly ledger: Ledger,
  ) {
    byId('key').textContent = this.key;
    clearTimeline();
    ledger.follow(this.key);
    this.tell('plain', 'Tap Pay as often as you like.');
  }

  get isOpen(): boolean {
    return !this.left.signal.aborted;
  }

  /** Stops the retries. */
  leave(): void {
    this.left.abort();
  }

  pay({ loseFirstReply = false } = {}): Promise<void> {
    const body = { ...this.cart.order, courier: this.courier, reference: this.key };
    this.firstBody ??= body;
    return this.post(`Tap ${++this.taps}`, body, loseFirstReply);
  }

  /** Repeats the first tap now, without waiting for its `Retry-After`. */
  async askAgain(): Promise<void> {
    if (this.firstBody) await this.post('Asking again', this.firstBody, false);
  }

  private async post(tap: string, body: OrderRequest, loseFirstReply: boolean): Promise<void> {
    if (!this.isOpen) return;
    let sent = 0;
    const fetch = (request: RequestInfo | URL): Promise<Response> =>
      sent++ === 0
        ? this.send(request, tap, loseFirstReply)
        : this.send(request, `${tap}, retry ${sent - 1}`, false);

    this.answered = false;
    this.tell('waiting', 'Paying…');
    try {
      const options = { fetch, signal: this.left.signal };
      const order = await postOnce<Order>(this.url, this.key, body, options).json();
      this.answered = true;
      this.tell('good', `Paid ${dollars(order.amountCents)}. Order ${order.id} is on its way.`);
    } catch (error) {
      const refusal = await refusalOf(error);
      if (refusal) this.tell('bad', refusal);
      else if (!this.answered) this.tell('waiting', UNCONFIRMED);
    }
  }

  /** Shows a request on the timeline, and plays the network that loses its reply. */
  private async send(request: RequestInfo | URL, title: string, lose: boolean): Promise<Response> {
    const row = new TimelineRow(title, this.key);
    try {
      // Without the signal, a charge that ends after the visitor moved on still reaches the ledger.
      const response = await fetch(request, { signal: null });
      if (lose) throw new TypeError('Failed to fetch');
      const { code } = (await response.clone().json()) as { code?: string };
      row.answered(response, code);
      if (code === 'IDEMPOTENCY_OUTCOME_UNKNOWN') this.tell('waiting', UNCONFIRMED);
      return response;
    } catch (error) {
      row.lost();
      throw error;
    } finally {
      void this.ledger.refresh();
    }
  }

  private tell(tone: Tone, text: string): void {
    if (this.isOpen) announce('message', tone, text);
  }
}
