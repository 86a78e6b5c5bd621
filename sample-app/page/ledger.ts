import ky from 'ky';
import type { Charge, StuckCheckout } from '../src/resources.js';
import { announce, badge, byId, dollars, element, row } from './dom.js';

const SHOWN_EARLIER = 4;

function chargeRow(charge: Charge, _: number, charges: Charge[]): HTMLElement {
  const { id, description, amountCents, reference } = charge;
  const first = reference && charges.find((other) => other.reference === reference);
  const source = reference ? [' for ', element('code', {}, reference)] : [];
  return row(
    description,
    [element('code', {}, id), ...source],
    element(
      'div',
      { className: 'outcome' },
      element('strong', {}, dollars(amountCents)),
      first && first !== charge ? badge('bad', 'Duplicate') : '',
    ),
  );
}

/** The card processor's charges, and the checkouts that wait for an operator. */
export class Ledger {
  private reference = '';
  private charges: Charge[] = [];
  private refreshes = 0;
  private shownStuck = '[]';

  constructor(private readonly onResolved: (key: string) => void) {}

  /** From now on, sums up the charges that carry this reference. */
  follow(reference: string): void {
    this.reference = reference;
    this.showCharges();
    void this.refresh();
  }

  async refresh(): Promise<void> {
    const refresh = ++this.refreshes;
    const answers = await Promise.all([
      ky('charges').json<Charge[]>(),
      ky('operator/checkouts').json<StuckCheckout[]>(),
    ]).catch(() => undefined);
    if (refresh !== this.refreshes) return;
    if (!answers) return announce('sum', 'bad', 'The ledger cannot be read. Is the app running?');
    this.charges = answers[0];
    this.showCharges();
    this.showStuck(answers[1]);
  }

  private showSum(charges: Charge[]): void {
    const total = dollars(charges.reduce((sum, { amountCents }) => sum + amountCents, 0));
    if (charges.length === 0) announce('sum', 'plain', 'This order: not charged');
    else if (charges.length === 1) announce('sum', 'good', `This order: charged once, ${total}`);
    else announce('sum', 'bad', `This order: charged ${charges.length} times, ${total}`);
  }

  private showCharges(): void {
    const own = this.charges.filter(({ reference }) => reference === this.reference);
    const earlier = this.charges.filter(({ reference }) => reference !== this.reference);
    this.showSum(own);
    byId('ledger').replaceChildren(...own.map(chargeRow).reverse());
    byId('earlier').replaceChildren(...earlier.map(chargeRow).slice(-SHOWN_EARLIER).reverse());
    byId('earlier-title').hidden = earlier.length === 0;
    byId('earlier-title').textContent =
      earlier.length > SHOWN_EARLIER
        ? `Other orders: last ${SHOWN_EARLIER} of ${earlier.length} charges`
        : 'Other orders';
  }

  private showStuck(checkouts: StuckCheckout[]): void {
    // Drawing the same list again would take the keyboard's focus from its button.
    const shown = JSON.stringify(checkouts);
    if (shown === this.shownStuck) return;
    this.shownStuck = shown;
    byId('operator').hidden = checkouts.length === 0;
    const rows = checkouts.map(({ key, step, error = '', found }) => {
      const finding = found
        ? `You ask, and they have ${found.id}.`
        : 'You ask, and they have nothing.';
      const action = found ? 'Mark as done' : 'Run it again';
      return row(
        `Key ${key}`,
        [`The ${step} step is in doubt. ${error} ${finding}`],
        element('button', { onclick: () => void this.resolve(key) }, action),
      );
    });
    byId('unknown').replaceChildren(...rows);
  }

  private async resolve(key: string): Promise<void> {
    // If it fails, the checkout stays in the list.
    const url = `operator/checkouts/${encodeURIComponent(key)}/resolve`;
    const resolved = await ky.post(url).catch(() => undefined);
    await this.refresh();
    if (resolved) this.onResolved(key);
  }
}
