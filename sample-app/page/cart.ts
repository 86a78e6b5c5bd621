import type { Card, Dish, OrderRequest } from '../src/resources.js';
import { byId, element, row } from './dom.js';
import { dollars } from './format.js';

const MAX_QUANTITY = 9;
const STORED = 'cart';

type Line = { dish: Dish; quantity: HTMLOutputElement };

/** The dishes, their quantities and the card. A reload and every tab show the same. */
export class Cart {
  private readonly card = byId<HTMLSelectElement>('card');
  private readonly lines: Line[];

  constructor(menu: Dish[]) {
    this.lines = menu.map((dish) => ({
      dish,
      quantity: element('output', { ariaLabel: `Quantity of ${dish.name}` }),
    }));
    byId('menu').append(...this.lines.map((line) => this.item(line)));
    this.card.onchange = () => this.save();
    addEventListener('storage', () => this.load());
    addEventListener('pageshow', () => this.load());
    this.load();
  }

  get order(): OrderRequest {
    const items = this.lines.map(
      ({ dish, quantity }) => [dish.id, Number(quantity.value)] as const,
    );
    return { items: Object.fromEntries(items), card: this.card.value as Card };
  }

  get isEmpty(): boolean {
    return this.lines.every(({ quantity }) => quantity.value === '0');
  }

  pick(card: Card): void {
    this.card.value = card;
    this.save();
  }

  private add(quantity: HTMLOutputElement, count: number): void {
    quantity.value = String(Math.min(Math.max(Number(quantity.value) + count, 0), MAX_QUANTITY));
    this.save();
  }

  private save(): void {
    this.showTotal();
    try {
      localStorage.setItem(STORED, JSON.stringify(this.order));
    } catch {
      // The cart is only a draft. A payment's request is kept by its intent.
    }
  }

  private load(): void {
    try {
      this.show(JSON.parse(localStorage.getItem(STORED)!) as OrderRequest);
    } catch {
      this.show({ items: { ramen: 1 } });
    }
  }

  private show({ items, card = 'good' }: OrderRequest): void {
    this.card.value = card;
    for (const { dish, quantity } of this.lines) quantity.value = String(items[dish.id] ?? 0);
    this.showTotal();
  }

  private showTotal(): void {
    const cents = this.lines.reduce(
      (sum, { dish, quantity }) => sum + dish.priceCents * Number(quantity.value),
      0,
    );
    byId('total').textContent = dollars(cents);
    byId<HTMLButtonElement>('pay').disabled = this.isEmpty;
  }

  private item({ dish, quantity }: Line): HTMLElement {
    const step = (sign: string, verb: string, count: number): HTMLElement =>
      element(
        'button',
        { ariaLabel: `${verb} ${dish.name}`, onclick: () => this.add(quantity, count) },
        sign,
      );
    const stepper = element(
      'div',
      { className: 'stepper' },
      step('−', 'Remove', -1),
      quantity,
      step('+', 'Add', 1),
    );
    const item = row(dish.name, [dollars(dish.priceCents)], stepper);
    item.prepend(element('img', { src: `dishes/${dish.id}.svg`, alt: '', width: 48, height: 48 }));
    return item;
  }
}
