import ky from 'ky';
import type { Dish, Setup } from '../src/resources.js';
import { Cart } from './cart.js';
import { Checkout } from './checkout.js';
import { byId, element } from './dom.js';
import { Ledger } from './ledger.js';
import { SCENARIOS, type Scenario } from './scenarios.js';

const [menu, setup] = await Promise.all([ky('menu').json<Dish[]>(), ky('setup').json<Setup>()]);
const protection = byId<HTMLInputElement>('protection');
const cart = new Cart(menu);
const ledger = new Ledger((key) => {
  byId('pay').focus({ preventScroll: true });
  if (key === checkout.key) void checkout.askAgain();
});
let checkout = openCheckout();

function openCheckout(): Checkout {
  return new Checkout(protection.checked ? 'orders' : 'unprotected/orders', cart, ledger);
}

function lessonOf(scenario: Scenario | undefined): string {
  if (!scenario) {
    return protection.checked
      ? 'Pick a mishap, or tap Pay yourself. Then turn protection off and try it again.'
      : 'The same work now runs without @Idempotent(). Pick a mishap and watch the ledger.';
  }
  return protection.checked ? scenario.lesson.on : scenario.lesson.off;
}

function explain(scenario?: Scenario): void {
  byId('lesson').textContent = lessonOf(scenario);
  for (const button of byId('scenarios').children) {
    button.ariaCurrent = String(button.textContent === scenario?.title);
  }
}

function startOrder(scenario?: Scenario): void {
  checkout.leave();
  checkout = openCheckout();
  explain(scenario);
  if (!scenario) return;
  cart.reset(scenario.card);
  // On a phone, the timeline is below the fold.
  byId('timeline-title').scrollIntoView({ block: 'nearest' });
  void scenario.play(checkout, cart);
}

byId('scenarios').append(
  ...SCENARIOS.map((scenario) =>
    element('button', { onclick: () => startOrder(scenario) }, scenario.title),
  ),
);
byId('backend').textContent = `Records are kept in ${setup.backend}.`;
byId('pay').onclick = () => void checkout.pay();
byId('new-order').onclick = () => startOrder();
protection.onchange = () => startOrder();
explain();
