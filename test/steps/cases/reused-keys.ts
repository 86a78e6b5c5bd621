import { expect, test } from '@jest/globals';
import { eventually } from '../../support/eventually.js';
import { confirmationOf, EACH_ONCE, type Purchase, type Replica, type Shop } from './shop.js';

const EACH_TWICE = { order: 2, charge: 2, courier: 2, receipt: 2 };

async function expectFreshRun(replica: Replica, purchase: Purchase) {
  expect(purchase.callCounts).toEqual(EACH_ONCE);
  const answer = await replica.pay(purchase);
  expect(answer).toMatchObject({ replayed: false, json: confirmationOf(purchase) });
  expect(purchase.callCounts).toEqual(EACH_TWICE);
}

export function reusedKeyCases(shop: Shop) {
  test.each(['its request', 'the background'])(
    'every step runs anew after a record that %s finished has expired',
    async (finisher) => {
      const replica = await shop.start({ ttlMs: 600, recovers: true });
      const purchase = shop.newPurchase();
      if (finisher === 'the background') purchase.failOnceAt('after charge', new Error('A bug'));
      const last = purchase.holdAt('after receipt');
      const reply = replica.pay(purchase);
      await last.reached;
      expect(await replica.inspect(purchase)).toBeDefined();
      last.release();
      await reply;

      await eventually(async () => expect(await replica.inspect(purchase)).toBeUndefined());
      await expectFreshRun(replica, purchase);
    },
  );

  test.each(['not-kept', 'unknown'])(
    'every step runs anew after an operator has freed a record that was %s',
    async (state) => {
      const replica = await shop.start();
      const purchase = shop.newPurchase('cart', { wantsCatalogue: state === 'not-kept' });
      if (state === 'unknown') purchase.failOnceAt('after receipt', new Error('A bug'));
      await replica.pay(purchase);
      const record = await eventually(async () => {
        const found = await replica.inspect(purchase);
        expect(found).toMatchObject({ state });
        return found!;
      });

      await replica.service.resolve(record, { free: true });
      await expectFreshRun(replica, purchase);
    },
  );
}
