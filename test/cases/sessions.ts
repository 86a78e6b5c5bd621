import { expect, test } from '@jest/globals';
import { withSession } from '../support/interceptors.js';
import type { Call, OpenShop } from '../support/shop.js';

export function sessionCases(open: OpenShop) {
  /** A shop whose one visitor has a session, in which the handler changes the user. */
  function openFor(
    before: unknown,
    after: unknown,
    reply = ({ run }: Call): unknown => ({ charge: run }),
  ) {
    const session = { userId: before };
    return open({
      configure: withSession(session),
      handler: (call) => ((session.userId = after), reply(call)),
    });
  }

  test.each([undefined, 6])(
    'a checkout that signs its caller (%s) in is replayed',
    async (before) => {
      const shop = await openFor(before, 7);
      await shop.pay();
      expect(await shop.pay()).toMatchObject({ replayed: true, json: { charge: 1 } });
      expect(shop.runs).toBe(1);
    },
  );

  test('one that signs them in and then fails does not run again', async () => {
    const shop = await openFor(undefined, 7, () => Promise.reject(new Error()));
    expect([(await shop.pay()).status, (await shop.pay()).status, shop.runs]).toEqual([
      500, 409, 1,
    ]);
    expect((await shop.service.listUnknown()).records).toMatchObject([{ scope: '' }]);
  });

  test('one that signs them out does not run again, and shows guests no reply', async () => {
    const shop = await openFor(7, undefined);
    expect([(await shop.pay()).status, (await shop.pay()).status, shop.runs]).toEqual([
      200, 410, 1,
    ]);
  });

  test('one that leaves the session alone makes one record', async () => {
    const shop = await openFor(7, 7);
    const events: string[] = [];
    shop.service.on('*', ({ type }) => events.push(type));
    await shop.pay();
    expect(events).toEqual(['ran']);
  });
}
