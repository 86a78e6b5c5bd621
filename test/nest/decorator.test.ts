import { describe, expect, test } from '@jest/globals';
import {
  All,
  Body,
  Controller,
  Get,
  Inject,
  Injectable,
  Post,
  Put,
  Scope,
  SetMetadata,
  Sse,
  UseInterceptors,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import {
  CurrentAttempt,
  IdempotencyInterceptor,
  Idempotent,
  type Attempt,
} from 'nestjs-idempotency-keys';
import { fakeAttempt } from 'nestjs-idempotency-keys/testing';
import { PLATFORMS, startApp } from '../support/app.js';
import { startShop } from '../support/shop.js';

/** Replaces the method, as tracing and transaction decorators do. */
const Wrapping = (copiesMetadata: boolean) => (_target, _name, descriptor) => {
  const method = descriptor.value;
  descriptor.value = async function (this: unknown, ...args) {
    return method.apply(this, args);
  };
  for (const key of copiesMetadata ? Reflect.getOwnMetadataKeys(method) : []) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), descriptor.value);
  }
};

describe.each(PLATFORMS)('on %s', (platform) => {
  let runs = 0;
  /** Whether the second of two equal requests is kept from running. */
  async function guards(app, path, method = 'POST') {
    const before = runs;
    for (let tap = 0; tap < 2; tap++) await app.send(path, { key: `${method} ${path}`, method });
    return { 1: true, 2: false }[runs - before];
  }

  test('on a class it guards own and inherited writes, and skips reads', async () => {
    class Base {
      @Put('inherited') inherited() {
        runs++;
      }
    }
    @Controller()
    @Idempotent()
    class Orders extends Base {
      @Post('own') own() {
        runs++;
      }
      @Get('read') read() {
        runs++;
      }
      @All('any') any() {
        runs++;
      }
      @Get('asked') @Idempotent() asked() {
        runs++;
      }
    }
    @Controller('plain')
    class Plain extends Base {}

    const app = await startApp({ platform, controllers: [Orders, Plain] });
    expect([
      await guards(app, '/own'),
      await guards(app, '/inherited', 'PUT'),
      await guards(app, '/any', 'DELETE'),
      await guards(app, '/asked', 'GET'),
      await guards(app, '/read', 'GET'),
      await guards(app, '/any', 'OPTIONS'),
      await guards(app, '/plain/inherited', 'PUT'),
    ]).toEqual([true, true, true, true, false, false, false]);
    for (const method of ['GET', 'HEAD'])
      expect((await app.send('/any', { method })).status).toBe(200);
  });

  test("a method's options go before its class's, and those before the module's", async () => {
    class Base {
      @Post('inherited') @Idempotent({ ttlMs: 5000 }) inherited() {}
    }
    @Controller()
    @Idempotent({ header: 'X-Class', required: false })
    class Orders extends Base {
      @Post('strict') @Idempotent({ required: true, header: undefined }) strict() {}
      @Post('loose') loose() {}
    }
    @Controller('plain')
    class Plain extends Base {}

    const app = await startApp({
      platform,
      options: { header: 'X-Module' },
      controllers: [Orders, Plain],
    });
    expect((await app.send('/strict')).json.message).toContain('X-Class');
    expect([(await app.send('/loose')).status, (await app.send('/inherited')).status]).toEqual([
      201, 201,
    ]);
    expect((await app.send('/plain/inherited')).json.message).toContain('X-Module');
  });

  test('it works in any order of decorators, on request-scoped controllers, and through direct calls', async () => {
    @Controller({ scope: Scope.REQUEST })
    class Orders {
      constructor(@Inject(REQUEST) readonly request) {}
      @Idempotent() @Post('above') above() {
        runs++;
      }
      @Wrapping(true) @Post('wrapped') @Idempotent() wrapped() {
        runs++;
      }
      @Post('wrapping') @Idempotent() @Wrapping(false) wrapping() {
        runs++;
      }
      @Post('delegating') @Idempotent() delegating() {
        return this.above();
      }
      @Post('twice') @Idempotent() @Idempotent() twice() {
        runs++;
      }
    }
    const app = await startApp({ platform, controllers: [Orders] });
    for (const path of ['/above', '/wrapped', '/wrapping', '/delegating', '/twice']) {
      expect([path, await guards(app, path)]).toEqual([path, true]);
    }
  });

  test('a decorator above it that passes on only some arguments causes no second run', async () => {
    const Logged = (_target, _name, descriptor) => {
      const method = descriptor.value;
      descriptor.value = function (this: unknown, order, attempt) {
        return method.call(this, order, attempt);
      };
      for (const key of Reflect.getOwnMetadataKeys(method)) {
        Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), descriptor.value);
      }
    };
    @Controller()
    class Orders {
      @Post('pay') @Logged @Idempotent() pay(@Body() _order, @CurrentAttempt() attempt: Attempt) {
        runs++;
        throw new Error(`Lost the provider for ${attempt.key}`);
      }
    }
    for (const _start of ['first app', 'second app']) {
      const app = await startApp({ platform, controllers: [Orders] });
      expect(await guards(app, '/pay')).toBe(true);
      expect(app.logged.join()).toContain('Lost the provider for POST /pay');
    }
  });

  test('the handler gets its own arguments and no more', async () => {
    @Controller()
    class Orders {
      @Post() @Idempotent() pay(@CurrentAttempt() attempt: Attempt, @Body('n') n, tip = 'none') {
        return [attempt.key, attempt.recovering, n, tip, arguments.length];
      }
    }
    const app = await startApp({ platform, controllers: [Orders] });
    expect((await app.send('/', { key: 'k', body: { n: 1 } })).json).toEqual([
      'k',
      false,
      1,
      'none',
      3,
    ]);
  });
});

test('a unit test calls the handler directly, with a fake attempt', () => {
  class Orders {
    @Idempotent()
    @SetMetadata('role', 'cook')
    @Post()
    pay(@Body() amount, @CurrentAttempt() attempt: Attempt) {
      if (amount > 100) attempt.allowRetry();
      return attempt.deriveKey('charge');
    }
  }
  const [small, large] = [fakeAttempt(), fakeAttempt({ key: 'other' })];
  expect(new Orders().pay(45, small)).toBe(fakeAttempt().deriveKey('charge'));
  expect(new Orders().pay(450, large)).not.toBe(small.deriveKey('charge'));
  expect([small.retryAllowed, large.retryAllowed]).toEqual([false, true]);
  const method = Reflect.get(Orders.prototype, 'pay');
  expect([method.name, Reflect.getMetadata('role', method)]).toEqual(['pay', 'cook']);
});

describe('the start-up fails where a handler would run unprotected', () => {
  @Injectable()
  class Billing {
    @Idempotent() charge() {}
  }
  @Controller()
  class Replaced {
    @Post() @Wrapping(false) @Idempotent() pay() {}
  }
  class GuardedBase {
    @Post() @Idempotent() pay() {}
  }
  @Controller()
  class Heir extends GuardedBase {
    @Post() override pay() {}
  }
  @Controller()
  class Forgetful {
    @Post() pay(@CurrentAttempt() _attempt) {}
  }
  @Controller()
  class Streaming {
    @Sse() @Idempotent() events() {}
  }
  @Controller()
  class InMemory {
    @Post() @Idempotent({ transaction: true }) pay() {}
  }

  test.each<[string, any]>([
    ['Billing.charge has @Idempotent() but handles no route', { providers: [Billing] }],
    ['Replaced.pay would run unprotected', { controllers: [Replaced] }],
    ['Heir.pay would run unprotected', { controllers: [Heir] }],
    ['Forgetful.pay takes @CurrentAttempt()', { controllers: [Forgetful] }],
    ['Streaming.events streams events', { controllers: [Streaming] }],
    ['InMemory.pay asks for a transaction', { controllers: [InMemory] }],
  ])('%s', (message, setup) => expect(startApp(setup)).rejects.toThrow(message));
});

test('the interceptor without the decorator refuses to pretend', async () => {
  let runs = 0;
  @Controller()
  class Orders {
    @Post('local') @UseInterceptors(IdempotencyInterceptor) pay() {
      runs++;
    }
  }
  const app = await startApp({ controllers: [Orders] });
  expect((await app.send('/local', { key: 'k' })).status).toBe(500);
  expect(app.logged.join()).toContain('Put @Idempotent() on Orders.pay');
  expect(runs).toBe(0);
});

test.each([
  [0, 1],
  [1, 0],
])(
  'without type metadata, a body at %i and an attempt at %i both arrive',
  async (bodyAt, attemptAt) => {
    let runs = 0;
    class Orders {
      pay(...args) {
        return [args[bodyAt], args[attemptAt].key, ++runs];
      }
    }
    const { prototype } = Orders;
    Body()(prototype, 'pay', bodyAt);
    CurrentAttempt()(prototype, 'pay', attemptAt);
    const descriptor = Object.getOwnPropertyDescriptor(prototype, 'pay');
    Object.defineProperty(
      prototype,
      'pay',
      Reflect.decorate([Post(), Idempotent()], prototype, 'pay', descriptor),
    );
    Controller()(Orders);
    const { send } = await startApp({ controllers: [Orders] });
    for (const _call of ['first', 'retry']) {
      expect((await send('/', { key: 'k', body: [45] })).json).toEqual([[45], 'k', 1]);
    }
  },
);

test('a test that overrides the interceptor turns the protection off', async () => {
  const passing = { intercept: (_context, next) => next.handle() };
  const shop = await startShop({
    inner: [UseInterceptors(passing)],
    override: (builder) => builder.overrideInterceptor(IdempotencyInterceptor).useValue(passing),
  });
  const replies = [await shop.pay(), await shop.pay()];
  expect(replies.map(({ json }) => json)).toEqual([{ charge: 1 }, { charge: 2 }]);
});

const passOn = (_context, next) => next.handle();

class PassingSubclass extends IdempotencyInterceptor {
  override intercept(context, next) {
    return passOn(context, next);
  }
}

test.each([
  ['a value', (overriding) => overriding.useValue({ intercept: passOn })],
  ['a subclass', (overriding) => overriding.useClass(PassingSubclass)],
])('%s in place of the interceptor is called on a route without others', async (_name, use) => {
  const shop = await startShop({
    override: (builder) => use(builder.overrideInterceptor(IdempotencyInterceptor)),
  });
  const replies = [await shop.pay(), await shop.pay()];
  expect(replies.map(({ json }) => json)).toEqual([{ charge: 1 }, { charge: 2 }]);
});

test('on a static method it throws', () => {
  expect(() => {
    class Orders {
      @Idempotent() static pay() {}
      list() {}
    }
    return Orders;
  }).toThrow("@Idempotent() goes on an instance's method or a class, and pay is neither.");
});
