import type { Outcome, Pending } from 'nestjs-idempotency-keys/client';
import type { Charge, Order } from '../src/resources.js';
import type { Tone } from './dom.js';
import { dollars, totalOf } from './format.js';

export type Message = [Tone, string];

export const NO_STORAGE: Message = [
  'bad',
  'Nothing was sent, because this browser cannot keep track of a payment. Check its storage, or start a new order.',
];

function warningOf({ reason, code, status }: Pending): string {
  if (reason !== 'waiting') return 'We cannot confirm your order in this browser.';
  if (code === 'IDEMPOTENCY_STORE_UNAVAILABLE')
    return 'We cannot confirm orders right now, and keep trying.';
  return status ? 'We are confirming your order.' : 'There is no reply yet.';
}

/** `trouble` is the last thing that went wrong while the order was pending. */
export function messageFor(
  outcome: Outcome<Order> | undefined,
  trouble: Pending | undefined,
  charges: Charge[],
): Message {
  if (!outcome) return ['plain', 'Tap Pay as often as you like.'];
  if (charges.length > 1) {
    const times = charges.length === 2 ? 'twice' : `${charges.length} times`;
    return [
      'bad',
      `Charged ${times}, ${totalOf(charges)} in all: without protection, the server takes each request for a new order.`,
    ];
  }
  if (outcome.state === 'pending') {
    return ['waiting', trouble ? `${warningOf(trouble)} Please do not order again.` : 'Paying…'];
  }
  if (outcome.state === 'refused') {
    // An operator can decline a step that comes after the charge.
    if (charges.length > 0)
      return [
        'bad',
        `We charged ${totalOf(charges)}, but cannot deliver. Please ask for a refund.`,
      ];
    return outcome.status === 402
      ? ['bad', 'Your card was declined. Pick another card and tap Pay.']
      : ['bad', `Your order was refused (${outcome.status}).`];
  }
  const order = outcome.body;
  // A reply that was not kept, or that an operator typed, holds no order.
  if (!order?.amountCents) return ['good', 'Your order was processed.'];
  return ['good', `Paid ${dollars(order.amountCents)}. Order ${order.id} is on its way.`];
}
