import 'reflect-metadata';
import { describe, expect, jest, test } from '@jest/globals';
import {
  ClassSerializerInterceptor,
  Controller,
  Logger,
  Post,
  UseInterceptors,
} from '@nestjs/common';
import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import { IdempotencyService, Idempotent, Resumable } from 'nestjs-idempotency-keys';
import { fakeAttempt } from 'nestjs-idempotency-keys/testing';
import { fingerprint } from '../../src/core/format/fingerprint.js';
import { decodeValue, encodeAndCopy, encodeValue } from '../../src/core/format/stored-form.js';
import { loadHiddenFields } from '../../src/nest/hidden-fields.js';
import { PLATFORMS, startApp } from '../support/app.js';
import { recipe } from '../support/recipe.js';

const hides = await loadHiddenFields();
const stored = (value): any => decodeValue(encodeAndCopy(value, hides).text);

class User {
  name = 'Ada';
  @Exclude() secret = 'hunter2';
}

class Admin extends User {
  level = 1;
}

class WriteOnly {
  @Exclude({ toClassOnly: true }) name = 'Ada';
  @Exclude({ toPlainOnly: true }) secret = 'hunter2';
}

class ForAdmins {
  name = 'Ada';
  @Expose({ groups: ['admin'] }) secret = 'hunter2';
}

class Card {
  last4 = '4242';
}

@Exclude()
class AllowList {
  @Expose()
  @Transform(({ obj }) => obj.secret.length.toFixed())
  strength = 7;
  @Expose()
  @Type(() => Card, {
    discriminator: { property: 'kind', subTypes: [{ name: 'card', value: Card }] },
  })
  method = new Card();
  @Expose() get hasSecret() {
    return this.secret.length > 0;
  }
  @Expose({ name: 'full_name' }) name = 'Ada';
  secret = 'hunter2';
}

class ListsEverything extends User {
  toJSON() {
    return { name: this.name, secret: this.secret };
  }
}

describe('the stored form of an entity', () => {
  test.each([
    [User, { name: 'Ada' }],
    [Admin, { name: 'Ada', level: 1 }],
    [WriteOnly, { name: 'Ada' }],
    [ForAdmins, { name: 'Ada' }],
    [AllowList, { method: { last4: '4242' }, name: 'Ada' }],
    [ListsEverything, { name: 'Ada' }],
  ])('lets code read the hidden field of %p, and serializers only the rest', (Entity, shown) => {
    const { text, copy } = encodeAndCopy(new Entity(), hides);
    for (const value of [copy(), decodeValue(text)] as any[]) {
      expect(value.secret).toBe('hunter2');
      expect(JSON.parse(JSON.stringify(value))).toEqual(shown);
      expect(instanceToPlain(value)).toEqual(shown);
    }
  });

  test('hides it at any depth', () => {
    const user = new User();
    const value = stored({
      list: [{ user }],
      map: new Map([['ada', user]]),
      set: new Set([user]),
      wrapped: { toJSON: () => [user] },
    });
    const users = [value.list[0].user, value.map.get('ada'), ...value.set, value.wrapped[0]];
    expect(users.map((it) => [Object.keys(it), it.secret])).toEqual(
      Array(4).fill([['name'], 'hunter2']),
    );
  });

  test('keeps the names that a toJSON() of class-transformer gives', () => {
    @Exclude()
    class Renamed extends User {
      @Expose({ name: 'full_name' }) override name = 'Ada';
      toJSON() {
        return instanceToPlain(this);
      }
    }
    expect(JSON.stringify(stored(new Renamed()))).toBe('{"full_name":"Ada"}');
  });

  test('is the same text as without class-transformer if nothing is hidden', () => {
    const value = {
      card: new Card(),
      secret: 1,
      $at: new Date(0),
      own: { toJSON: () => ({ a: 1 }) },
    };
    expect(encodeAndCopy(value, hides).text).toBe(encodeValue(value));
  });

  test('marks a hidden field in a way that no key of the data can imitate', () => {
    expect(encodeAndCopy(new User(), hides).text).toBe('{"name":"Ada","$#secret":"hunter2"}');
    expect(Object.entries(stored({ '$#secret': 1 }))).toEqual([['$#secret', 1]]);
  });

  test('keeps the field hidden and readable as a part of another result', () => {
    const { user } = stored({ user: stored(new User()) });
    expect([Object.keys(user), user.secret]).toEqual([['name'], 'hunter2']);
  });

  test('does not bring the field into the record of a reply', () => {
    expect(encodeValue(stored(new User()))).toBe('{"name":"Ada"}');
  });

  test('counts the field when it becomes a payload', () => {
    expect(fingerprint(stored(new User()))).toBe(fingerprint({ name: 'Ada', secret: 'hunter2' }));
  });

  test('keeps an object whose every field is hidden', () => {
    class Token {
      @Exclude() secret = 'hunter2';
    }
    const token = stored(stored(new Token()));
    expect([JSON.stringify(token), token.secret]).toEqual(['{}', 'hunter2']);
  });
});

describe.each(PLATFORMS)('a controller on %s that returns the result of run()', (platform) => {
  test.each(['/plain', '/guarded'])('never sends a hidden field from %s', async (path) => {
    let runs = 0;
    const secrets: string[] = [];
    @Controller()
    @UseInterceptors(ClassSerializerInterceptor)
    class Teams {
      constructor(private readonly idempotency: IdempotencyService) {}

      @Post('plain')
      async create() {
        const team = await this.idempotency.run({ scope: 'team', key: 'k' }, () => {
          runs++;
          return Object.assign(new Admin(), { members: [new User(), new WriteOnly()] });
        });
        secrets.push(team.secret, team.members[0]!.secret);
        return team;
      }

      @Post('guarded')
      @Idempotent()
      guarded() {
        return this.create();
      }
    }
    const { send } = await startApp({ platform, controllers: [Teams] });
    for (const key of ['first', 'second', 'second']) {
      expect((await send(path, { key })).json).toEqual({
        name: 'Ada',
        level: 1,
        members: [{ name: 'Ada' }, { name: 'Ada' }],
      });
    }
    expect([runs, new Set(secrets)]).toEqual([1, new Set(['hunter2'])]);
  });
});

test('a result saved with finish() is replayed with its field hidden', async () => {
  const { service } = await startApp({});
  const call = { scope: 'user', key: 'k' };
  await service.finish(((await service.begin(call)) as any).attempt, new User());
  const { response } = (await service.begin(call)) as any;
  expect([JSON.stringify(response), response.secret]).toEqual(['{"name":"Ada"}', 'hunter2']);
});

test('run() refuses a payload with private state before the work, and takes its toJSON()', async () => {
  class Price {
    currency = 'EUR';
    #cents: number;
    constructor(cents: number) {
      this.#cents = cents;
    }
    format() {
      return `${this.#cents} ${this.currency}`;
    }
  }
  class PublicPrice extends Price {
    toJSON() {
      return this.format();
    }
  }
  const { service } = await startApp({});
  let runs = 0;
  const pay = (payload) =>
    service.run({ scope: 'pay', key: 'k', payload }, () => ++runs).catch((error) => error.code);
  expect([
    await pay(new Price(45)),
    await pay(new PublicPrice(45)),
    await pay(new PublicPrice(99)),
  ]).toEqual(['IDEMPOTENCY_PAYLOAD_UNSUPPORTED', 1, 'IDEMPOTENCY_PAYLOAD_MISMATCH']);
});

const mask = ({ value }) => `**** ${value.slice(-4)}`;

class PaymentCard {
  @Transform(mask, { toPlainOnly: true }) number = '4242424242424242';
  @Exclude() cvc = '123';
  @Expose() get brand() {
    return this.number.startsWith('4') ? 'visa' : 'other';
  }
}

class GiftCard extends PaymentCard {
  @Exclude() pin = '0000';
}

class Wallet {
  @Expose({ name: 'opened_at' }) openedAt = new Date(0);
  @Type(() => PaymentCard) cards = [new PaymentCard()];
  @Type(() => PaymentCard, {
    discriminator: { property: 'kind', subTypes: [{ name: 'gift', value: GiftCard }] },
  })
  gift = new GiftCard();
}

describe('without a type, the stored form hides', () => {
  class ForGuests {
    @Transform(mask, { groups: ['guest'] }) number = '4242424242424242';
  }
  const firstCaller = { isAdmin: true };
  class ByCurrentUser {
    @Transform((given) => (firstCaller.isAdmin ? given.value : mask(given)))
    number = '4242424242424242';
  }
  class ForOldVersions {
    @Expose({ until: 2 }) number = '4242424242424242';
  }
  class Replaced {
    number = '4242424242424242';
    @Expose({ name: 'number' }) get masked() {
      return mask({ value: this.number });
    }
  }

  test.each([PaymentCard, ForGuests, ByCurrentUser, ForOldVersions, Replaced])(
    'what %p masks',
    (Entity) => {
      const value = stored(new Entity());
      expect([instanceToPlain(value), String(value.number)]).toEqual([{}, '4242424242424242']);
    },
  );

  test('what @Type() hides in a plain object', () => {
    const wallet = new Wallet();
    wallet.cards.push(Object.assign({}, new PaymentCard()));
    expect(instanceToPlain(stored(wallet))).toEqual({
      openedAt: new Date(0),
      cards: [{}, {}],
      gift: {},
    });
  });

  test('what @Type() hides in an instance of another class', () => {
    class Row {
      name = 'Ada';
      secret = 'hunter2';
    }
    class RowWithToJSON extends Row {
      toJSON() {
        return { name: this.name, secret: this.secret };
      }
    }
    class Team {
      @Type(() => User) members = [new Row(), new RowWithToJSON()];
    }
    const shown = { members: [{ name: 'Ada' }, { name: 'Ada' }] };
    expect(instanceToPlain([new Team(), stored(new Team())])).toEqual([shown, shown]);
  });

  test('a transformed field, and logs once how to send it', () => {
    class Guest {
      @Transform(({ value }) => value.trim()) email = 'ada@example.com';
    }
    const log = jest.spyOn(Logger.prototype, 'log');
    expect([new Guest(), new Guest()].map((guest) => ({ ...stored(guest) }))).toEqual([{}, {}]);
    expect(log.mock.calls).toEqual([[expect.stringMatching(/^Guest .*"email".*type option/)]]);
    log.mockRestore();
  });

  test('no field whose transform is only for input', () => {
    class SignUp {
      @Transform(({ value }) => value * 100, { toClassOnly: true }) cents = 500;
    }
    expect({ ...stored(new SignUp()) }).toEqual(new SignUp());
  });

  test('a transformed field that a toJSON() gives, unless the work calls that itself', () => {
    class Masking extends PaymentCard {
      toJSON() {
        return instanceToPlain(this);
      }
    }
    expect({ ...stored(new Masking()) }).toEqual({ brand: 'visa' });
    expect({ ...stored(new Masking().toJSON()) }).toEqual({ number: '**** 4242', brand: 'visa' });
  });
});

test('a resumable method can spread the transformed fields of its arguments, and returns them hidden', async () => {
  class Order {
    @Transform(({ value }) => value === 'true') isGift = true;
    @Exclude() coupon = 'FRIENDS';
  }
  const rows: unknown[] = [];
  class Orders {
    @Resumable('place')
    async place(attempt, cart) {
      await attempt.step('reserve', () => undefined);
      if (rows.push(Object.assign({}, cart.orders[0])) === 1) throw new Error('After the step.');
      return cart;
    }
  }
  const { service } = await startApp({});
  const run = () =>
    service.run({ scope: 'place', key: 'k', steps: true }, (attempt) =>
      new Orders().place(attempt, { orders: [new Order()] }),
    );
  expect(JSON.stringify(await run().catch(run))).toBe('{"orders":[{}]}');
  expect(rows).toEqual([{ isGift: true }, { isGift: true }]);
});

describe('with a type', () => {
  const call = { scope: 'wallet', key: 'k' };
  const inSteps = { ...call, steps: true };
  const failOnce = () => {
    let calls = 0;
    return () => {
      if (++calls === 1) throw new Error('After the step.');
    };
  };
  class Wallets {
    @Resumable('open', { type: Wallet })
    open(attempt) {
      return attempt.step('open', () => [new Wallet()]);
    }
  }

  test('a reply is what the class says, the first time and on a replay', async () => {
    @Controller()
    @UseInterceptors(ClassSerializerInterceptor)
    class Routes {
      constructor(private readonly idempotency: IdempotencyService) {}

      @Post('direct') direct() {
        return [new Wallet()];
      }
      @Post('stored') stored() {
        return this.idempotency.run({ ...call, type: Wallet }, () => this.direct());
      }
    }
    const { send } = await startApp({ controllers: [Routes] });
    const { json } = await send('/direct');
    expect(json[0].gift).toEqual({ number: '**** 4242', brand: 'visa', kind: 'gift' });
    expect([(await send('/stored')).json, (await send('/stored')).json]).toEqual([json, json]);
  });

  test('an excluded field can be read, and reaches no client without a serializer either', async () => {
    const { service } = await startApp({});
    const row = () => ({ name: 'Ada', secret: 'hunter2' });
    for (const _time of ['first', 'replay']) {
      const user = await service.run({ ...call, type: User }, row);
      expect([user instanceof User, user.secret, JSON.stringify(user)]).toEqual([
        true,
        'hunter2',
        '{"name":"Ada"}',
      ]);
    }
  });

  test('a field that only the subclass of the result hides stays hidden', async () => {
    const { service } = await startApp({});
    const card: any = await service.run({ ...call, type: PaymentCard }, () => new GiftCard());
    expect([card.pin, instanceToPlain(card)]).toEqual([
      '0000',
      { number: '**** 4242', brand: 'visa' },
    ]);
  });

  test('the result can be the payload of another call, in which its hidden fields count', async () => {
    const { service } = await startApp({});
    const cardWith = (cvc: string) =>
      service.run({ ...call, key: cvc, type: PaymentCard }, () =>
        Object.assign(new PaymentCard(), { cvc }),
      );
    const charge = (payload) => service.run({ scope: 'charge', key: 1, payload }, () => 'paid');
    expect(await charge(await cardWith('123'))).toBe('paid');
    await expect(charge(await cardWith('999'))).rejects.toMatchObject({
      code: 'IDEMPOTENCY_PAYLOAD_MISMATCH',
    });
  });

  test('a field that the subclass excludes stays hidden although the type only trims it', async () => {
    class Member {
      @Transform(({ value }) => value.trim()) email = 'ada@example.com';
    }
    class Anonymous extends Member {
      @Exclude() override email = 'ada@example.com';
    }
    const { service } = await startApp({});
    const member = await service.run({ ...call, type: Member }, () => new Anonymous());
    expect(instanceToPlain(member)).toEqual({});
  });

  test('a step gives it in every attempt, and its hidden fields survive a second storing', async () => {
    const { service } = await startApp({});
    const [fail, seen] = [failOnce(), [] as unknown[]];
    const run = () =>
      service.run(inSteps, async ({ step }) => {
        const card = await step('card', () => new PaymentCard(), { type: PaymentCard });
        seen.push(card.brand);
        fail();
        return card;
      });
    await expect(run()).rejects.toThrow('After the step.');
    const card = await run();
    expect(seen).toEqual(['visa', 'visa']);
    expect([{ ...card }, card.number, card.cvc]).toEqual([{}, '4242424242424242', '123']);
  });

  test('a resumable method gives it, also from its saved result and under fakeAttempt()', async () => {
    const { service } = await startApp({});
    const [fail, seen] = [failOnce(), [await new Wallets().open(fakeAttempt())]];
    const run = () =>
      service.run(inSteps, async (attempt) => {
        seen.push(await new Wallets().open(attempt));
        fail();
      });
    await run().catch(run);
    expect(seen.map((it) => instanceToPlain(it))).toEqual(
      Array(3).fill(instanceToPlain([new Wallet()])),
    );
  });

  test('nothing stays nothing, and a result that cannot be stored gets the class too', async () => {
    const { service } = await startApp({});
    const run = (key, result): any => service.run({ ...call, key, type: User }, () => result);
    expect(await run('null', null)).toBeNull();
    const user = await run('function', { secret: 'hunter2', greet: () => 'Hello' });
    expect([user instanceof User, Object.keys(user)]).toEqual([true, ['greet']]);
  });

  test.each([[[User]], [ListsEverything], [Map], [() => User], ['User']])(
    '%p is refused before the work',
    async (type: any) => {
      const { service } = await startApp({});
      await expect(service.run({ ...call, type }, () => 1)).rejects.toThrow('type must be a class');
      expect(await service.inspect(call)).toBeUndefined();
    },
  );
});

test("the manual's card goes out masked, the first time and on a replay", async () => {
  const { Card: Entity, addCard } = await recipe('service.md', 'function addCard');
  const { service } = await startApp({});
  const add = () => Object.assign(new Entity(), { number: '4000000000000077', token: 't' });
  const cards = [await addCard(service, 'k', add), await addCard(service, 'k', add)];
  expect(instanceToPlain(cards)).toEqual(Array(2).fill({ number: '**** 0077', brand: 'visa' }));
});
