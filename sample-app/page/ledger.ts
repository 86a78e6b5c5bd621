import ky from 'ky';
import type { Charge, UnknownPayment } from '../src/resources.js';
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

/** The card processor's charges, and the payments that wait for an operator. */
export class Ledger {
  private reference = '';
  private charges: Charge[] = [];
  private refreshes = 0;
  private shownUnknown = '[]';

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
      ky('operator/payments').json<UnknownPayment[]>(),
    ]).catch(() => undefined);
    if (refresh !== this.refreshes) return;
    if (!answers) return announce('sum', 'bad', 'The ledger cannot be read. Is the app running?');
    this.charges = answers[0];
    this.showCharges();
    this.showUnknown(answers[1]);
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

  private showUnknown(payments: UnknownPayment[]): void {
    // Drawing the same list again would take the keyboard's focus from its button.
    const shown = JSON.stringify(payments);
    if (shown === this.shownUnknown) return;
    this.shownUnknown = shown;
    byId('operator').hidden = payments.length === 0;
    const rows = payments.map(({ key, charge }) => {
      const finding = charge
        ? `The processor has charge ${charge.id}, ${dollars(charge.amountCents)}.`
        : 'The processor has no charge for it.';
      const action = charge ? 'Resolve as paid' : 'Free the key';
      return row(
        `Key ${key}`,
        [finding],
        element('button', { onclick: () => void this.resolve(key) }, action),
      );
    });
    byId('unknown').replaceChildren(...rows);
  }

  private async resolve(key: string): Promise<void> {
    // If it fails, the payment stays in the list.
    const url = `operator/payments/${encodeURIComponent(key)}/resolve`;
    const resolved = await ky.post(url).catch(() => undefined);
    await this.refresh();
    if (resolved) this.onResolved(key);
  }
}
