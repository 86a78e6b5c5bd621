import type { Booking, Charge, Order } from '../src/resources.js';
import { read } from './api.js';
import { announce, badge, byId, element, row } from './dom.js';
import { dollars, shortKey, totalOf } from './format.js';
import type { Operator } from './operator.js';

const SHOWN_EARLIER = 4;
const POLL_MS = 1000;

type Books = [Charge[], Order[], Booking[]];

function readBooks(): Promise<Books> {
  return Promise.all([
    read<Charge[]>('charges'),
    read<Order[]>('orders'),
    read<Booking[]>('bookings'),
  ]);
}

function chargeRow(charge: Charge, _: number, charges: Charge[]): HTMLElement {
  const { id, description, amountCents, reference } = charge;
  const first = reference && charges.find((other) => other.reference === reference);
  const source = reference ? [' for ', element('code', {}, shortKey(reference))] : [];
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

/** What has really happened, by the books of the card processor, the shop and the courier. */
export class Ledger {
  onChange: (() => void) | undefined;
  /** Whether the last step of the order is done. */
  isBooked = false;
  private reference: string | undefined;
  private books: Books = [[], [], []];
  private refreshes = 0;
  private nextPoll: number | undefined;
  private isPending = false;

  constructor(private readonly operator: Operator) {}

  get ownCharges(): Charge[] {
    return this.books[0].filter(({ reference }) => reference && reference === this.reference);
  }

  /** From now on, sums up the charges that carry this reference. */
  follow(reference: string | undefined, isPending: boolean): void {
    this.reference = reference;
    this.isPending = isPending;
    this.show();
    void this.refresh();
  }

  async refresh(): Promise<void> {
    const refresh = ++this.refreshes;
    clearTimeout(this.nextPoll);
    const [books] = await Promise.all([
      readBooks().catch(() => undefined),
      this.operator.refresh(),
    ]);
    if (refresh !== this.refreshes) return;
    if (this.isPending || !books) this.nextPoll = setTimeout(() => void this.refresh(), POLL_MS);
    if (!books) return announce('sum', 'bad', 'The ledger cannot be read. Is the app running?');
    this.books = books;
    this.show();
    this.onChange?.();
  }

  private show(): void {
    const own = this.ownCharges;
    const earlier = this.books[0].filter((charge) => !own.includes(charge));
    this.showSum(own);
    this.showSteps(own);
    byId('ledger').replaceChildren(...own.map(chargeRow).reverse());
    byId('earlier').replaceChildren(...earlier.map(chargeRow).slice(-SHOWN_EARLIER).reverse());
    byId('earlier-title').hidden = earlier.length === 0;
    byId('earlier-title').textContent =
      earlier.length > SHOWN_EARLIER
        ? `Other orders: last ${SHOWN_EARLIER} of ${earlier.length} charges`
        : 'Other orders';
  }

  private showSum(charges: Charge[]): void {
    const total = totalOf(charges);
    if (charges.length === 0) announce('sum', 'plain', 'This order: not charged');
    else if (charges.length === 1) announce('sum', 'good', `This order: charged once, ${total}`);
    else announce('sum', 'bad', `This order: charged ${charges.length} times, ${total}`);
  }

  private showSteps(charges: Charge[]): void {
    const [, orders, bookings] = this.books;
    const order = orders.find(({ chargeId }) => charges.some(({ id }) => id === chargeId));
    this.isBooked = bookings.some(({ orderId }) => orderId === order?.id);
    const inDoubt = this.operator.stepInDoubt(this.reference);
    const steps = { charge: charges.length > 0, order: !!order, courier: this.isBooked };
    const badges = Object.entries(steps).map(([name, isDone]) => {
      if (name === inDoubt) return badge('waiting', `? ${name}`, 'li');
      return isDone ? badge('good', `✓ ${name}`, 'li') : badge('plain', name, 'li');
    });
    byId('steps').replaceChildren(...badges);
  }
}
