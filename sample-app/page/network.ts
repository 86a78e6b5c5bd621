import type { Outcome } from 'nestjs-idempotency-keys/client';
import { TimelineRow } from './timeline.js';

/** Stands between one tap and the server: it shows each request, and can lose a reply. */
export class Network {
  private sent = 0;
  private lastStatus: number | undefined;

  constructor(
    private readonly title: string,
    private readonly loseFirstReply = false,
  ) {}

  async fetch(url: string, init: RequestInit): Promise<Response> {
    const key = new Headers(init.headers).get('Idempotency-Key')!;
    const isLost = this.loseFirstReply && this.sent === 0;
    const row = this.nextRow(key);
    // The ledger finds an order's charges by this reference.
    const body = JSON.stringify({ ...JSON.parse(init.body as string), reference: key });
    try {
      const response = await fetch(url, { ...init, body });
      if (isLost) throw new TypeError('Failed to fetch');
      // An operator's reply, or a proxy's, need not be JSON.
      const [code] = /IDEMPOTENCY_\w+/.exec(await response.clone().text()) ?? [];
      row.answered(response, code);
      this.lastStatus = response.status;
      return response;
    } catch (error) {
      row.lost();
      throw error;
    }
  }

  /** Adds a row if the tap got its answer from another tap or tab, and not from the server. */
  end(outcome: Outcome<unknown> | undefined): void {
    if (!outcome || outcome.state === 'pending' || outcome.status === this.lastStatus) return;
    this.nextRow(outcome.key).notNeeded();
  }

  private nextRow(key: string): TimelineRow {
    const retry = this.sent++;
    return new TimelineRow(retry ? `${this.title}, retry ${retry}` : this.title, key);
  }
}
