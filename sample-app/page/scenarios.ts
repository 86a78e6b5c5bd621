import type { Card } from '../src/resources.js';
import type { Cart } from './cart.js';
import type { Checkout } from './checkout.js';

export interface Scenario {
  title: string;
  card: Card;
  play(checkout: Checkout, cart: Cart): Promise<unknown>;
  /** What happens with protection on, and with it off. */
  lesson: { on: string; off: string };
}

const BETWEEN_TAPS_MS = 200;

export const SCENARIOS: Scenario[] = [
  {
    title: 'Double-tap Pay',
    card: 'good',
    async play(checkout) {
      void checkout.pay();
      await new Promise((resolve) => setTimeout(resolve, BETWEEN_TAPS_MS));
      await checkout.pay();
    },
    lesson: {
      on: 'Both taps carry one key. The first runs. The second is told to wait (409), retries, and gets a replay of the first reply.',
      off: 'The server ignores the key, so each tap is a new order and a new charge.',
    },
  },
  {
    title: 'Lose the reply',
    card: 'good',
    play: (checkout) => checkout.pay({ loseFirstReply: true }),
    lesson: {
      on: 'The card is charged, but the reply never arrives. The page retries with the same key and gets the saved reply.',
      off: 'The card is charged, but the reply never arrives. The page retries, and that charges it again.',
    },
  },
  {
    title: 'Change the amount',
    card: 'good',
    async play(checkout, cart) {
      await checkout.pay();
      if (checkout.isOpen) cart.add(0, 1);
      await checkout.pay();
    },
    lesson: {
      on: 'A key stands for one exact request. With another amount it is refused (422): neither charged, nor given the old receipt.',
      off: 'Nothing ties the second request to the first, so both amounts are charged.',
    },
  },
  {
    title: 'Decline the card',
    card: 'declined',
    async play(checkout) {
      await checkout.pay();
      await checkout.pay();
    },
    lesson: {
      on: 'A decline is an answer too. The second tap gets the saved 402, and the bank is not asked again. Another card needs a new key.',
      off: 'Each tap asks the bank again, and is declined again.',
    },
  },
  {
    title: 'Fail after charging',
    card: 'fails-after-charge',
    play: (checkout) => checkout.pay(),
    lesson: {
      on: 'The processor charges the card, then fails. The retry repeats that step with the same key, gets the first charge back and finishes the order. With no retry, the server would finish it in the background.',
      off: 'The processor charges the card, then fails. That looks like no charge, so every retry charges again.',
    },
  },
  {
    title: 'Silence the courier',
    card: 'good',
    play(checkout) {
      checkout.courier = 'silent';
      return checkout.pay();
    },
    lesson: {
      on: 'The card is charged, but the courier does not answer. It takes no key, so a second call could send a second rider. Only this step needs a person: play the operator below.',
      off: 'The card is charged, but the courier does not answer. Every retry starts over: another charge, and another rider.',
    },
  },
];
