import type { StuckCheckout } from '../src/resources.js';
import { read, request } from './api.js';
import { announce, byId, element, row } from './dom.js';
import { shortKey } from './format.js';

/** The checkouts that wait for a person. */
export class Operator {
  private refreshes = 0;
  private lastAnswered = 0;
  private checkouts: StuckCheckout[] | null = [];

  constructor(private readonly onResolved: (key: string) => void) {}

  stepInDoubt(key: string | undefined): string | undefined {
    return this.checkouts?.find((checkout) => checkout.key === key)?.step;
  }

  async refresh(): Promise<void> {
    const refresh = ++this.refreshes;
    const checkouts = await read<StuckCheckout[]>('operator/checkouts').catch(() => null);
    if (refresh < this.lastAnswered) return;
    this.lastAnswered = refresh;
    // Drawing the same list again would take the keyboard's focus from its button.
    if (JSON.stringify(checkouts) === JSON.stringify(this.checkouts)) return;
    this.checkouts = checkouts;
    byId('operator').hidden = checkouts?.length === 0;
    announce(
      'operator-note',
      'bad',
      checkouts ? '' : 'The records cannot be read. The app or its store may be down.',
    );
    byId('unknown').replaceChildren(...(checkouts ?? []).map((checkout) => this.rowOf(checkout)));
  }

  private rowOf({ key, step, error = '', found }: StuckCheckout): HTMLElement {
    const finding = `You ask, and they have ${found?.id ?? 'nothing'}.`;
    const action = found ? 'Mark as done' : 'Run it again';
    return row(
      `Key ${shortKey(key)}`,
      [`The ${step} step is in doubt. ${error} ${finding}`],
      element('button', { onclick: () => void this.resolve(key) }, action),
    );
  }

  private async resolve(key: string): Promise<void> {
    // The button is about to go. On the message, one more Enter does nothing.
    byId('message').focus({ preventScroll: true });
    try {
      await request(`operator/checkouts/${encodeURIComponent(key)}/resolve`, 'POST');
      this.onResolved(key);
    } catch {
      announce('operator-note', 'bad', `Key ${shortKey(key)} could not be settled. Try again.`);
    }
    await this.refresh();
  }
}
