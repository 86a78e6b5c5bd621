import { BadRequestException, type PipeTransform } from '@nestjs/common';
import type { Purchase } from './checkout.service.js';
import { MENU } from './menu.js';
import { CARDS, COURIERS, SERVERS, type Dish } from './resources.js';

const MAX_QUANTITY = 20;
const MAX_REFERENCE_LENGTH = 60;

function refuse(message: string): never {
  throw new BadRequestException(message);
}

function fieldsOf(value: unknown): Record<string, unknown> {
  return typeof value === 'object' && !Array.isArray(value) ? { ...value } : {};
}

function isName(given: unknown, name: string): boolean {
  return typeof given === 'string' && given.trim().toLowerCase() === name;
}

/** The first choice is the default. */
function choose<Choice extends string>(
  field: string,
  given: unknown,
  choices: readonly Choice[],
): Choice {
  return (
    choices.find((name) => isName(given ?? choices[0], name)) ??
    refuse(`${field} must be one of ${choices.join(', ')}.`)
  );
}

function lineOf([id, given]: [string, unknown]): { dish: Dish; quantity: number } {
  const dish =
    MENU.find((candidate) => isName(id, candidate.id)) ??
    refuse(`'${id}' is not on the menu. Choose from ${MENU.map((one) => one.id).join(', ')}.`);
  const quantity = typeof given === 'string' && given.trim() ? Number(given) : given;
  if (
    typeof quantity !== 'number' ||
    !Number.isInteger(quantity) ||
    quantity < 0 ||
    quantity > MAX_QUANTITY
  ) {
    refuse(`The quantity of ${dish.id} must be a whole number from 0 to ${MAX_QUANTITY}.`);
  }
  return { dish, quantity };
}

/** Checks an order and prices it. A request that it rejects leaves its idempotency key free. */
export class PurchasePipe implements PipeTransform<unknown, Purchase> {
  transform(body: unknown): Purchase {
    const { items, card, courier, server, reference = null, ...others } = fieldsOf(body);
    const lines = Object.entries(fieldsOf(items))
      .map(lineOf)
      .filter(({ quantity }) => quantity > 0);
    if (lines.length === 0) refuse('Order at least one dish, as JSON: {"items":{"ramen":1}}.');
    const [other] = Object.keys(others);
    if (other !== undefined)
      refuse(`An order has items, card, courier, server and reference, but no '${other}'.`);
    if (
      reference !== null &&
      (typeof reference !== 'string' || reference.length > MAX_REFERENCE_LENGTH)
    ) {
      refuse(`reference must be text of at most ${MAX_REFERENCE_LENGTH} characters.`);
    }
    const payment = {
      card: choose('card', card, CARDS),
      amountCents: lines.reduce((sum, { dish, quantity }) => sum + dish.priceCents * quantity, 0),
      description: lines
        .map(({ dish, quantity }) => `${quantity} × ${dish.name}`)
        .sort()
        .join(', '),
      reference: reference ?? undefined,
    };
    return {
      payment,
      courier: choose('courier', courier, COURIERS),
      server: choose('server', server, SERVERS),
    };
  }
}
