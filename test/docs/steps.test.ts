import { expect, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import { crashEverywhere, TestBackend } from 'nestjs-idempotency-keys/testing';
import { hangUp, RECORD, resumable, startSteps } from '../steps/app.js';
import { startApp } from '../support/app.js';
import { recipe } from '../support/recipe.js';

const CART = { item: 'tea', amount: 45 };

function newShop(isDeclined = false) {
  const effects: string[] = [];
  const [charges, bookings] = [new Set<string>(), new Set<string>()];
  const shop = {
    addOrder: async (tx) => (tx.onCommit(() => effects.push('order')), { id: 7 }),
    cancelOrder: async (tx) => tx.onCommit(() => effects.push('cancel')),
    async charge(_amount, key) {
      if (isDeclined) throw new HttpException('Declined', 402);
      if (!charges.has(key)) effects.push('charge');
      charges.add(key);
      return { id: 'ch_1' };
    },
    bookCourier: async (_order, key) => (effects.push('courier'), bookings.add(key), { slot: 'a' }),
    findBooking: async (key) => (bookings.has(key) ? { slot: 'a' } : undefined),
    sendReceipt: async () => void effects.push('receipt'),
  };
  return { shop, effects };
}

test.each([
  [false, { order: 7, charge: 'ch_1' }, /^order charge courier( receipt)?$/],
  [true, 402, /^order cancel$/],
])(
  "the manual's checkout survives a crash anywhere (declined: %s)",
  async (isDeclined, outcome, due) => {
    const { Checkout } = await recipe('steps.md', 'class Checkout');
    const points = await crashEverywhere(async (run) => {
      const { shop, effects } = newShop(isDeclined);
      const checkout = new Checkout(shop);
      expect(
        await run((attempt) => checkout.place(attempt, CART)).catch(({ status }) => status),
      ).toEqual(outcome);
      expect(effects.join(' ')).toMatch(due);
    });
    expect(points).toBeGreaterThan(10);
  },
);

test("the manual's checkout answers over HTTP", async () => {
  const { Checkout, CheckoutController } = await recipe('steps.md', 'class Checkout');
  const { send } = await startApp({
    options: { backend: new TestBackend() },
    controllers: [CheckoutController],
    providers: [Checkout, { provide: 'SHOP', useValue: newShop().shop }],
  });
  expect(await send('/checkout', { key: 'k', body: CART })).toMatchObject({
    status: 201,
    json: { order: 7 },
  });
});

test("the README's checkout survives a crash anywhere", async () => {
  const { Checkout } = await recipe('../README.md', '@Resumable');
  await crashEverywhere(async (run) => {
    const [charges, mails] = [new Set(), [] as string[]];
    const checkout = new Checkout({
      charge: (_, key) => void charges.add(key),
      mail: (id) => mails.push(id),
    });
    expect(await run((attempt) => checkout.place(attempt, 'o1'))).toEqual({ order: 'o1' });
    expect([charges.size, mails.length <= 1]).toEqual([1, true]);
  });
});

test.each([
  [{ id: 'ch_1' }, 'ch_1'],
  [undefined, 'ch_2'],
])('the runbook settles a charge in doubt, found as %j', async (found, id) => {
  const { settleCharge } = await recipe('runbook.md', 'settleCharge');
  const checkout = resumable(({ step, recovering }) =>
    step('charge', recovering ? () => ({ id: 'ch_2' }) : hangUp),
  );
  const { run, service, inspect } = await startSteps({
    providers: [{ provide: 'A', useValue: checkout }],
  });
  await run((attempt) => checkout.place(attempt)).catch(() => undefined);
  await settleCharge(service, await inspect(), async () => found);
  expect(await inspect()).toMatchObject({
    ...RECORD,
    state: 'finished',
    result: { value: { id } },
  });
});
