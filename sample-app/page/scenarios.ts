import type { Card, OrderRequest } from '../src/resources.js';
import type { Checkout } from './checkout.js';
import { Network } from './network.js';

export interface Scenario {
  title: string;
  card: Card;
  play(checkout: Checkout, order: OrderRequest): Promise<unknown>;
  /** What happens with protection on, and with it off. */
  lesson: { on: string; off: string };
}

const BETWEEN_TAPS_MS = 200;
const LONGEST_ABSENCE_MS = 15_000;

const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

/** Shown until a scenario is played. */
export const FIRST_LESSON: Scenario['lesson'] = {
  on: 'Each mishap pays for your cart, with the card that it needs. Then turn protection off and try it again.',
  off: 'The same work now runs without @Idempotent(). Pick a mishap and watch the ledger.',
};

export const SCENARIOS: Scenario[] = [
  {
    title: 'Double-tap Pay',
    card: 'good',
    async play(checkout, order) {
      await Promise.all([
        checkout.pay(order),
        sleep(BETWEEN_TAPS_MS).then(() => checkout.pay(order)),
      ]);
    },
    lesson: {
      on: 'Both taps carry one key. The first runs. The second is told to wait (409), and ends with the answer of the first.',
      off: 'The server ignores the key, so each tap is a new order and a new charge.',
    },
  },
  {
    title: 'Lose the reply',
    card: 'good',
    play: (checkout, order) => checkout.pay(order, { loseFirstReply: true }),
    lesson: {
      on: 'The card is charged, but the reply never arrives. The page retries with the same key and gets the saved reply.',
      off: 'The card is charged, but the reply never arrives. The page retries, and that charges it again.',
    },
  },
  {
    title: 'Change the amount',
    card: 'good',
    async play(checkout, order) {
      await checkout.pay(order);
      const { outcome, ledger } = checkout.status;
      if (!outcome) return;
      const items = { ...order.items, ramen: order.items.ramen! + 1 };
      const headers = { 'Idempotency-Key': outcome.key, 'Content-Type': 'application/json' };
      const init = { method: 'POST', headers, body: JSON.stringify({ ...order, items }) };
      // The timeline shows a failure.
      await new Network('Changed order').fetch(outcome.request.url, init).catch(() => undefined);
      await ledger.refresh();
    },
    lesson: {
      on: 'A faulty client adds a ramen and sends the same key. A key stands for one exact request, so this is refused (422): neither charged, nor given the old receipt.',
      off: 'Nothing ties the second request to the first, so both amounts are charged.',
    },
  },
  {
    title: 'Decline the card',
    card: 'declined',
    play: (checkout, order) => checkout.pay(order, { loseFirstReply: true }),
    lesson: {
      on: 'A decline is an answer too. Its reply is lost here, and the retry gets the saved 402 without the bank being asked again. Your next tap gets a new key.',
      off: 'The reply is lost, and each retry asks the bank again. No decline tells the page what became of its first request.',
    },
  },
  {
    title: 'Fail after charging',
    card: 'fails-after-charge',
    play: (checkout, order) => checkout.pay(order),
    lesson: {
      on: 'The processor charges the card, then fails. The retry repeats that step with the same key, gets the first charge back and finishes the order.',
      off: 'The processor charges the card, then fails. That looks like no charge, so every retry charges again.',
    },
  },
  {
    title: 'Fail the server',
    card: 'good',
    async play(checkout, order) {
      await checkout.pay({ ...order, server: 'fails-midway' }, { retry: false });
      const { status } = checkout;
      const until = Date.now() + (status.isProtected ? LONGEST_ABSENCE_MS : 0);
      while (status.isPending && !status.ledger.isBooked && Date.now() < until) await sleep(100);
      if (status.isPending) await checkout.askAgain();
    },
    lesson: {
      on: 'The server fails after the charge, and the page holds its retry back. Watch the steps: within seconds the server finishes them by itself, and the page then gets the receipt.',
      off: 'The server fails after the charge, and nothing finishes the order. Every retry starts over with another charge.',
    },
  },
  {
    title: 'Silence the courier',
    card: 'good',
    play: (checkout, order) => checkout.pay({ ...order, courier: 'silent' }),
    lesson: {
      on: 'The card is charged, but the courier does not answer. It takes no key, so a second call could send a second rider. Only this step needs a person: play the operator below.',
      off: 'The card is charged, but the courier does not answer. Every retry starts over: another charge, and another rider.',
    },
  },
];
