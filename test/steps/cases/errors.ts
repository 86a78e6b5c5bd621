import { expect, test } from '@jest/globals';
import { BadRequestException, UnprocessableEntityException } from '@nestjs/common';
import type { Platform } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { confirmationOf, EACH_ONCE, gist, IN_PROGRESS, runUpTo, stepsOf, UNKNOWN } from './shop.js';
import type { Replica, Shop } from './shop.js';

/** The reply may be out before the store has heard how its attempt ended. */
function onlyListed(replica: Replica) {
  return eventually(async () => {
    const records = await replica.listed();
    expect(records).toMatchObject([{ key: 'cart', state: 'unknown' }]);
    return records[0]!;
  });
}

export function errorCases(shop: Shop, platform: Platform) {
  test('a booking that times out and lands after the retry is found, not made again', async () => {
    const replica = await shop.start({ platform });
    const purchase = shop.newPurchase();
    const late = purchase.timeOutOnce('courier');
    await replica.pay(purchase);

    expect(gist(await replica.payOnceFree(purchase))).toBe(UNKNOWN);
    expect(purchase.lookups).toBeGreaterThan(0);
    const land = await late;
    land();

    expect((await replica.payOnceFree(purchase)).json).toEqual(confirmationOf(purchase));
    expect(purchase.callCounts).toEqual(EACH_ONCE);
    expect(await shop.effectsOf(purchase)).toEqual(EACH_ONCE);
    expect(await replica.listed()).toEqual([]);
  });

  test('a declined card has its order undone once, and the 402 is replayed', async () => {
    const replica = await shop.start({ platform });
    const purchase = shop.newPurchase('cart', { ifChargeFails: 'undo' });
    purchase.declinesCard = true;

    const answer = await replica.pay(purchase);
    expect(answer).toMatchObject({ status: 402, replayed: false });
    purchase.declinesCard = false;
    const replay = await replica.pay(purchase);
    expect(replay).toMatchObject({ status: 402, replayed: true, text: answer.text });
    expect(await shop.effectsOf(purchase)).toEqual({ order: 1, undo: 1 });
    expect(await replica.listed()).toEqual([]);
  });

  test.each(['succeed', 'undo'] as const)(
    'a handler that catches the timeout of a charge and tries to %s leaves the outcome unknown',
    async (ifChargeFails) => {
      const replica = await shop.start({ platform });
      const purchase = shop.newPurchase('cart', { ifChargeFails });
      const late = purchase.timeOutOnce('charge');

      expect(gist(await replica.pay(purchase))).toBe(UNKNOWN);
      expect(purchase.visitorsOf('in the catch')).toHaveLength(1);
      expect(stepsOf(await onlyListed(replica))).toEqual({ order: 'done', charge: 'in-doubt' });

      const land = await late;
      land();
      expect((await replica.pay(purchase)).json).toEqual(confirmationOf(purchase));
      expect(purchase.visitorsOf('undo: before its effect')).toEqual([]);
      expect(await shop.effectsOf(purchase)).toEqual(EACH_ONCE);
    },
  );

  test.each(['in the pipe', 'in the handler', 'before the steps'] as const)(
    'a new check %s that rejects the retry of a charged checkout does not end it',
    async (point) => {
      const replica = await shop.start({ platform });
      const purchase = shop.newPurchase();
      purchase.failOnceAt('after charge', new Error('A bug'));
      await replica.pay(purchase);
      await onlyListed(replica);

      purchase.failOnceAt(point, new BadRequestException('The cart needs a currency'));
      expect(gist(await replica.pay(purchase))).toBe(UNKNOWN);
      expect(purchase.visitorsOf(point)).toHaveLength(2);
      expect(await onlyListed(replica)).toMatchObject({ waitsFor: 'recovery' });

      const background = await shop.start({ platform, recovers: true });
      await eventually(() =>
        expect(purchase.visitorsOf('after receipt')).toEqual([background.name]),
      );
      expect((await replica.payOnceFree(purchase)).json).toEqual(confirmationOf(purchase));
      expect(purchase.callCounts).toEqual(EACH_ONCE);
      expect(await replica.listed()).toEqual([]);
    },
  );

  test('a pipe that rejects the retry of a checkout finished in the background gives 410', async () => {
    const replica = await shop.start({ platform, recovers: true });
    const purchase = shop.newPurchase();
    purchase.failOnceAt('after charge', new Error('A bug'));
    await replica.pay(purchase);
    await eventually(() => expect(purchase.visitorsOf('after receipt')).toHaveLength(1));

    purchase.failOnceAt('in the pipe', new BadRequestException('The cart needs a currency'));
    expect(gist(await replica.payOnceFree(purchase))).toBe('410 RESPONSE_NOT_KEPT');
    expect((await replica.payOnceFree(purchase)).json).toEqual(confirmationOf(purchase));
    expect(purchase.callCounts).toEqual(EACH_ONCE);
  });

  test("a courier's 422 that nothing catches does not hide the charge", async () => {
    const replica = await shop.start({ platform });
    const purchase = shop.newPurchase();
    const refusal = new UnprocessableEntityException('No such address');
    purchase.failOnceAt('courier: before its effect', refusal);

    expect(gist(await replica.pay(purchase))).toBe(UNKNOWN);
    expect(gist(await replica.payOnceFree(purchase))).toBe(UNKNOWN);
    expect((await onlyListed(replica)).steps).toMatchObject([
      { name: 'order', state: 'done' },
      { name: 'charge', state: 'done', value: 'charge of cart' },
      { name: 'courier', state: 'declined', status: 422 },
    ]);
    expect(purchase.callCounts).toEqual({ order: 1, charge: 1 });
  });

  /** Has the stock's step throw during the charge, and resolves once the charge has ended. */
  async function failDuringCharge(error: Error) {
    const replica = await shop.start({ platform });
    const purchase = shop.newPurchase();
    const retry = () => replica.pay(purchase, 'side-by-side');
    const stock = purchase.holdAt('stock: before its effect');
    const charge = await runUpTo('charge: before its effect', replica, purchase, 'side-by-side');
    await stock.reached;
    stock.fail(error);
    await eventually(() => expect(purchase.visitorsOf('in the catch')).toHaveLength(1));

    expect(gist(await retry())).toBe(IN_PROGRESS);
    expect(await replica.listed()).toEqual([]);
    charge.release();
    const answer = await charge.reply;
    return { purchase, retry, answer, record: await onlyListed(replica) };
  }

  test('when Promise.all rejects during a charge, the key is held until that charge is saved', async () => {
    const { purchase, retry, record } = await failDuringCharge(new Error('The stock timed out'));
    expect(stepsOf(record)).toEqual({ charge: 'done', stock: 'in-doubt' });
    expect((await retry()).json).toEqual({ charge: 'charge of cart', stock: 'stock of cart' });
    expect(purchase.callCounts).toEqual({ charge: 1, stock: 1 });
  });

  test('when Promise.all rejects with a 422 during a charge, the 422 does not hide that charge', async () => {
    const refusal = new UnprocessableEntityException('Sold out');
    const { purchase, retry, answer, record } = await failDuringCharge(refusal);
    expect(gist(answer)).toBe(UNKNOWN);
    expect(stepsOf(record)).toEqual({ charge: 'done', stock: 'declined' });
    expect(gist(await retry())).toBe(UNKNOWN);
    expect(purchase.callCounts).toEqual({ charge: 1 });
  });
}
