import 'reflect-metadata';
import { describe, expect, test } from '@jest/globals';
import { ClassSerializerInterceptor, Controller, Post, UseInterceptors } from '@nestjs/common';
import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import { IdempotencyService, Idempotent } from 'nestjs-idempotency-keys';
import { fingerprint } from '../../src/core/format/fingerprint.js';
import { decodeValue, encodeAndCopy, encodeValue } from '../../src/core/format/stored-form.js';
import { loadHiddenFields } from '../../src/nest/hidden-fields.js';
import { PLATFORMS, startApp } from '../support/app.js';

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
    [AllowList, { strength: 7, method: { last4: '4242' }, name: 'Ada' }],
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
