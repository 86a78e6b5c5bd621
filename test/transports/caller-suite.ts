import { expect, it } from '@jest/globals';
import { authenticating } from './enhancing.js';
import { ORDER, shopOn } from './payments.js';
import type { Wire } from './wires.js';

const PAID = { value: { id: 1 } };

export function callerSuite(wire: Wire) {
  /** Sends the same call as each caller in turn, and gives the replies. */
  async function payAs(callers: object[], route = {}) {
    let caller: object;
    const { pay } = await shopOn(wire)(undefined, { ...authenticating(() => caller), route });
    const replies: unknown[] = [];
    for (caller of callers) {
      const { value, code } = await pay(ORDER);
      replies.push(value ? { value } : code);
    }
    return replies;
  }

  it.each<[string, object, object]>([
    ['user.orgId', { user: { id: 1, orgId: 'a' } }, { user: { id: 1, orgId: 'b' } }],
    ['the issuer', { user: { sub: '1', iss: 'a' } }, { user: { sub: '1', iss: 'b' } }],
    ['tenantId', { user: { id: 1 }, tenantId: 'a' }, { user: { id: 1 }, tenantId: 'b' }],
    ['user.tenantName', { user: { id: 1, tenantName: 'a' } }, { user: { id: 1, tenantName: 'b' } }],
    [
      'user.membership.orgId',
      { user: { id: 1, membership: { orgId: 'a' } } },
      { user: { id: 1, membership: { orgId: 'b' } } },
    ],
    ['context.user', { context: { user: { id: 1 } } }, { context: { user: { id: 2 } } }],
    ['where their id is from', { user: { id: 1 } }, { session: { userId: 1 } }],
    ['session.user.id', { session: { user: { id: 1 } } }, { session: { user: { id: 2 } } }],
    ['the address of a user without an id', { user: { email: 'a' } }, { user: { email: 'b' } }],
  ])('keeps apart callers who differ in %s', async (_name, first, second) => {
    expect(await payAs([first, second, first])).toEqual([PAID, 'CALLER_MISMATCH', PAID]);
  });

  it('replays to a user whose token and profile have changed', async () => {
    const userAt = (time) => ({ user: { id: 1, orgId: 'a', exp: time, balance: time } });
    expect(await payAs([userAt(1), userAt(2)])).toEqual([PAID, PAID]);
  });

  it('replays to anyone what nobody in particular made', async () => {
    expect(await payAs([{}, { user: { email: 'a' } }])).toEqual([PAID, PAID]);
  });

  it('leaves it to a scope function who the caller is', async () => {
    const callers = [{ user: { id: 1, orgId: 'a' } }, { user: { id: 2, orgId: 'b' } }];
    expect(await payAs(callers, { scope: () => 'everyone' })).toEqual([PAID, PAID]);
  });
}
