import { expect, test } from '@jest/globals';
import { eventually } from '../../support/eventually.js';
import { confirmationOf, EACH_ONCE, runUpTo, type Shop } from './shop.js';

export function crowdCases(shop: Shop) {
  const newPurchases = (length: number) =>
    Array.from({ length }, (_, at) => shop.newPurchase(`cart ${at}`));

  test('200 checkouts that a bug stopped between two steps finish once it is fixed', async () => {
    const buggy = await shop.start({ recovers: true });
    const purchases = newPurchases(200);
    for (const [at, purchase] of purchases.entries()) {
      purchase.at(at % 2 ? 'after order' : 'after charge', (replica) => {
        if (replica === buggy.name) throw new TypeError('A bug');
      });
    }
    const answers = await Promise.all(purchases.map((purchase) => buggy.pay(purchase)));
    expect(answers.filter(({ status }) => status !== 500)).toEqual([]);
    // The bug stops the background too, which must not give up on them.
    await eventually(() => {
      for (const purchase of purchases) {
        expect(purchase.visitorsOf('before the steps').length).toBeGreaterThan(1);
      }
    });
    await buggy.stop();

    const [fixed] = await Promise.all([1, 2].map(() => shop.start({ recovers: true })));
    for (const purchase of purchases) {
      await eventually(() => expect(purchase.visitorsOf('after receipt')).toHaveLength(1));
    }
    expect(await fixed!.listed()).toEqual([]);
    for (const purchase of purchases) {
      expect((await fixed!.payOnceFree(purchase)).json).toEqual(confirmationOf(purchase));
      expect(purchase.callCounts).toEqual(EACH_ONCE);
      expect(await shop.effectsOf(purchase)).toEqual(EACH_ONCE);
    }
  });

  test('30 checkouts wait for their provider at once, where a pool has only 10 connections', async () => {
    const replica = await shop.start();
    const purchases = newPurchases(30);
    const charging = await Promise.all(
      purchases.map((purchase) => runUpTo('charge: before its effect', replica, purchase)),
    );
    for (const purchase of purchases) expect(await shop.effectsOf(purchase)).toEqual({ order: 1 });

    for (const { release } of charging) release();
    const answers = await Promise.all(charging.map(({ reply }) => reply));
    expect(answers.map(({ json }) => json)).toEqual(purchases.map(confirmationOf));
    for (const purchase of purchases) expect(await shop.effectsOf(purchase)).toEqual(EACH_ONCE);
  });
}
