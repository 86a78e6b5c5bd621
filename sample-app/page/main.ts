import type { Dish, Setup } from '../src/resources.js';
import { read } from './api.js';
import { Cart } from './cart.js';
import { Checkout } from './checkout.js';
import { announce, byId, element } from './dom.js';
import { Ledger } from './ledger.js';
import { Operator } from './operator.js';
import { FIRST_LESSON, SCENARIOS, type Scenario } from './scenarios.js';
import { Status } from './status.js';

const [menu, setup] = await Promise.all([read<Dish[]>('menu'), read<Setup>('setup')]).catch(
  (error: unknown) => {
    announce('message', 'bad', 'The menu cannot be loaded. Check that the app runs, and reload.');
    throw error;
  },
);
const cart = new Cart(menu);
const operator = new Operator((key) => {
  if (key === status.outcome?.key) void checkout.askAgain();
});
const status = new Status(new Ledger(operator));
const checkout = new Checkout(status);

function explain(scenario?: Scenario): void {
  byId('lesson').textContent = (scenario?.lesson ?? FIRST_LESSON)[
    status.isProtected ? 'on' : 'off'
  ];
  for (const button of byId('scenarios').children) {
    button.ariaCurrent = String(button.textContent === scenario?.title);
  }
}

async function startOrder(scenario?: Scenario): Promise<void> {
  if (scenario && cart.isEmpty) return void (byId('lesson').textContent = 'Add a dish first.');
  if (!(await checkout.startNewOrder())) return;
  explain(scenario);
  if (!scenario) return;
  cart.pick(scenario.card);
  // In one column, this brings the requests into view below the buttons.
  if (matchMedia('(width < 64rem)').matches) byId('scenarios').scrollIntoView();
  await scenario.play(checkout, cart.order);
}

/** A double click's second half would start another order, or hit whatever has moved under it. */
function ignoreSecondClick(event: MouseEvent): void {
  const button = (event.target as Element).closest('button:not(#pay, .stepper *)');
  if (event.detail < 2 || !button) return;
  event.preventDefault();
  event.stopPropagation();
}

byId('scenarios').append(
  ...SCENARIOS.map((scenario) =>
    element('button', { onclick: () => void startOrder(scenario) }, scenario.title),
  ),
);
byId('backend').textContent = `Records are kept in ${setup.backend}.`;
byId('pay').onclick = () => void checkout.pay(cart.order);
byId('new-order').onclick = () => void startOrder();
byId('protection').onchange = () => void startOrder();
addEventListener('mousedown', ignoreSecondClick, { capture: true });
addEventListener('click', ignoreSecondClick, { capture: true });
await checkout.catchUp();
explain();
