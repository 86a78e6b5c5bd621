import { expect, test } from '@jest/globals';
import { PLATFORMS } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import type { AppSettings, Effect, Point } from './checkout-app.js';
import { confirmationOf, EACH_ONCE, gist, runUpTo, SHORT_LEASE, stepsOf, UNKNOWN } from './shop.js';
import type { Purchase, Shop } from './shop.js';

const HOUR_MS = 3_600_000;

const pointsIn = (step: Effect): Point[] => [
  `${step}: before its effect`,
  `${step}: after its effect`,
];
const pointsOf = (step: Effect): Point[] => [...pointsIn(step), `after ${step}`];

const CHECKOUT_POINTS = (['order', 'charge', 'courier', 'receipt'] as const).flatMap(pointsOf);
const DECLINE_POINTS: Point[] = [
  ...pointsOf('order'),
  ...pointsIn('charge'),
  'in the catch',
  ...pointsOf('undo'),
];

/** Here each purchase is named after the point at which its process dies. */
const pointOf = ({ body }: Purchase) => body.id as Point;

export function crashCases(shop: Shop) {
  const purchasesFor = (points: Point[]) => points.map((point) => shop.newPurchase(point));

  function declinedPurchasesFor(points: Point[]) {
    return points.map((point) => {
      const purchase = shop.newPurchase(point, { ifChargeFails: 'undo' });
      purchase.declinesCard = true;
      return purchase;
    });
  }

  /** One process dies with every purchase at its point. */
  async function crash(purchases: Purchase[], settings?: AppSettings) {
    const victim = await shop.startVictim(settings);
    await Promise.all(purchases.map((purchase) => runUpTo(pointOf(purchase), victim, purchase)));
    await victim.kill();
  }

  /** Providers that drop repeats would hide a needless call, so the calls are counted too. */
  async function expectEffects(purchase: Purchase, wanted: object) {
    const point = pointOf(purchase);
    expect({ point, ...(await shop.effectsOf(purchase)) }).toEqual({ point, ...wanted });
    // The result of the last step may still have been on its way to the store.
    const lastStep = point === 'in the catch' ? 'charge' : point;
    const needless = Object.entries(purchase.callCounts).filter(
      ([step, calls]) => calls > (lastStep.includes(step) ? 2 : 1),
    );
    expect({ point, needless }).toEqual({ point, needless: [] });
  }

  function expectCheckedOut(purchase: Purchase) {
    const isReceiptLost = pointOf(purchase) === 'receipt: before its effect';
    return expectEffects(purchase, { ...EACH_ONCE, receipt: isReceiptLost ? undefined : 1 });
  }

  test.each(PLATFORMS)(
    'on %s, a retry finishes a checkout that was killed before, inside or after any step',
    async (platform) => {
      const purchases = purchasesFor(['in the handler', 'before the steps', ...CHECKOUT_POINTS]);
      const survivor = await shop.start({ platform, ...SHORT_LEASE });
      await crash(purchases, { platform });

      await Promise.all(
        purchases.map(async (purchase) => {
          const answer = await survivor.payUntilFinal(purchase);
          expect([answer.status, answer.json]).toEqual([201, confirmationOf(purchase)]);
          expect(await survivor.pay(purchase)).toMatchObject({ replayed: true, text: answer.text });
          await expectCheckedOut(purchase);
        }),
      );
      expect(await survivor.listed()).toEqual([]);
    },
  );

  test('one of three replicas finishes a killed checkout whose client stays away', async () => {
    const purchases = purchasesFor(CHECKOUT_POINTS);
    const unbegun = shop.newPurchase('before the steps');
    const start = (platform: AppSettings['platform']) =>
      shop.start({ platform, recovers: true, ...SHORT_LEASE });
    const survivors = [await start('express'), await start('fastify'), await start('express')];
    const survivorsAt = (point: Point, purchase: Purchase) =>
      purchase.visitorsOf(point).filter((replica) => replica !== 'victim');
    await crash([...purchases, unbegun]);

    for (const purchase of purchases) {
      await eventually(() => expect(survivorsAt('after receipt', purchase)).not.toEqual([]));
      await expectCheckedOut(purchase);
    }
    const { inspect, listed } = survivors[0]!;
    for (const purchase of purchases) {
      await eventually(async () => expect((await inspect(purchase))?.state).toBe('finished'));
    }
    expect(await listed()).toEqual([]);
    expect(unbegun.calls).toEqual([]);

    shop.advance(HOUR_MS);
    for (const purchase of purchases) {
      for (const survivor of survivors) {
        const answer = await survivor.payOnceFree(purchase);
        expect([answer.status, answer.json]).toEqual([201, confirmationOf(purchase)]);
      }
      await expectCheckedOut(purchase);
      expect(survivorsAt('after receipt', purchase)).toHaveLength(1);
      // An empty lookup is not believed at first, so that one checkout is taken up more than once.
      if (pointOf(purchase) === 'courier: before its effect') continue;
      expect(survivorsAt('before the steps', purchase)).toHaveLength(1);
    }
  });

  test('a kill in a step without options waits for an operator, and then only the rest runs', async () => {
    const settings = { withoutLookup: true };
    const [unbooked, booked] = purchasesFor(pointsIn('courier')) as [Purchase, Purchase];
    const survivors = await Promise.all(
      PLATFORMS.map((platform) => shop.start({ ...settings, platform, recovers: true })),
    );
    const { service, listed, payOnceFree } = survivors[0]!;
    await crash([unbooked, booked], settings);

    for (const survivor of survivors) {
      expect(gist(await survivor.payOnceFree(unbooked))).toBe(UNKNOWN);
      expect(gist(await survivor.payOnceFree(booked))).toBe(UNKNOWN);
    }
    const records = await eventually(async () => {
      const all = await listed();
      expect(all).toHaveLength(2);
      return all;
    });
    for (const record of records) {
      expect(record).toMatchObject({ state: 'unknown', waitsFor: 'operator' });
      expect(stepsOf(record)).toEqual({ order: 'done', charge: 'done', courier: 'in-doubt' });
    }
    expect(unbooked.callCounts).toEqual({ order: 1, charge: 1 });
    expect(booked.callCounts).toEqual({ order: 1, charge: 1, courier: 1 });

    const recordOf = ({ body }: Purchase) => records.find(({ key }) => key === body.id)!;
    expect(recordOf(booked).deriveKey('courier')).toBe(booked.calls.at(-1)!.key);
    await service.resolve(recordOf(booked), { step: 'courier', value: 'found by hand' });
    await service.resolve(recordOf(unbooked), { step: 'courier', free: true });

    for (const purchase of [booked, unbooked]) {
      await eventually(() => expect(purchase.visitorsOf('after receipt')).toHaveLength(1));
    }
    expect((await payOnceFree(booked)).json).toEqual({
      ...confirmationOf(booked),
      courier: 'found by hand',
    });
    expect((await payOnceFree(unbooked)).json).toEqual(confirmationOf(unbooked));
    expect([booked.callCounts, unbooked.callCounts]).toEqual([EACH_ONCE, EACH_ONCE]);
    expect(await listed()).toEqual([]);
  });

  test('an owner that was paused in the first step and replaced does not start the second', async () => {
    const [owner, heir] = [await shop.startVictim(), await shop.start()];
    // The owner wakes while its heir is at each of these points, and after its heir has answered.
    const heirPoints = ['after order', 'charge: before its effect', undefined] as const;
    const races = await Promise.all(
      pointsIn('order').flatMap((point) =>
        heirPoints.map(async (heirPoint) => {
          const purchase = shop.newPurchase(`${point} / ${heirPoint}`);
          return { purchase, heirPoint, paused: await runUpTo(point, owner, purchase) };
        }),
      ),
    );
    owner.pause();

    const takeovers = await Promise.all(
      races.map(async ({ purchase, heirPoint }) => {
        const hold = heirPoint && purchase.holdAt(heirPoint);
        const reply = heir.payOnceFree(purchase);
        await Promise.race([reply, hold?.reached ?? reply]);
        return { purchase, hold, reply };
      }),
    );
    for (const { paused } of races) paused.release();
    owner.wake();
    for (const { paused } of races) expect(gist(await paused.reply)).toMatch(/^(409|503) /);

    for (const { purchase, hold, reply } of takeovers) {
      hold?.release();
      expect((await reply).json).toEqual(confirmationOf(purchase));
      expect(purchase.visitorsOf('charge: before its effect')).toEqual([heir.name]);
      expect(await shop.effectsOf(purchase)).toEqual(EACH_ONCE);
      expect(await owner.payOnceFree(purchase)).toMatchObject({ status: 201, replayed: true });
    }
    expect(await heir.listed()).toEqual([]);
  });

  test.each([
    ['a retry', 'express'],
    ['the background', 'fastify'],
  ] as const)(
    'after a kill at any point, %s undoes the order of a declined card once, and %s replays the 402',
    async (finisher, platform) => {
      const recovers = finisher === 'the background';
      const purchases = declinedPurchasesFor(DECLINE_POINTS);
      const survivor = await shop.start({ platform, recovers });
      await crash(purchases, { platform });

      for (const purchase of purchases) {
        if (recovers) {
          await eventually(() =>
            expect(purchase.visitorsOf('after undo')).toContain(survivor.name),
          );
        }
        const answer = await survivor.payOnceFree(purchase);
        expect([answer.status, answer.json.message]).toEqual([402, 'Card declined']);
        const replay = await survivor.pay(purchase);
        expect(replay).toMatchObject({ status: 402, replayed: true, text: answer.text });
        await expectEffects(purchase, { order: 1, undo: 1 });
      }
      expect(await survivor.listed()).toEqual([]);
    },
  );

  test('a plain handler that was killed stays unknown when its route gains steps', async () => {
    const purchase = shop.newPurchase('charge: after its effect');
    await crash([purchase], { withoutSteps: true });
    const visitsBefore = [...purchase.visits];

    for (const platform of PLATFORMS) {
      const deployed = await shop.start({ platform, recovers: true });
      expect(gist(await deployed.payOnceFree(purchase))).toBe(UNKNOWN);

      // Once this one is finished, the background has had its look at the older record too.
      const witness = shop.newPurchase(`witness on ${platform}`);
      witness.failOnceAt('after order', new Error('A bug'));
      await deployed.pay(witness);
      await eventually(() => expect(witness.callCounts).toEqual(EACH_ONCE));

      expect(gist(await deployed.pay(purchase))).toBe(UNKNOWN);
      expect(await deployed.listed()).toMatchObject([
        { key: purchase.body.id, state: 'unknown', waitsFor: 'operator' },
      ]);
    }
    expect(purchase.visits).toEqual(visitsBefore);
    expect(await shop.effectsOf(purchase)).toEqual({ charge: 1 });
  });
}
