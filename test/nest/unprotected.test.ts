import { describe, expect, test } from '@jest/globals';
import { Body, Controller, Get, Injectable, Post, Scope, SetMetadata } from '@nestjs/common';
import { CurrentAttempt, Idempotent, type Attempt } from 'nestjs-idempotency-keys';
import { PLATFORMS, startApp } from '../support/app.js';

const REMEDY = '@IdempotentMethod()';

// These leave the metadata of their namesakes in Nest's other packages, which do nothing more.
const WebSocketGateway = () => SetMetadata('websockets:is_gateway', true);
const SubscribeMessage = () => SetMetadata('websockets:message_mapping', true);
const CommandHandler = () => SetMetadata('__commandHandler__', class Pay {});
const Processor = (name: string) => SetMetadata('bullmq:processor_metadata', { name });
const OnEvent = (event: string) => SetMetadata('EVENT_LISTENER_METADATA', [{ event }]);

async function expectRefusal(starting: Promise<unknown>, name: string) {
  await expect(starting).rejects.toThrow(name);
  await expect(starting).rejects.toThrow(REMEDY);
}

describe('the start-up fails, and names the remedy, for @Idempotent() on', () => {
  @Idempotent()
  @WebSocketGateway()
  class Gateway {
    @SubscribeMessage() pay() {}
  }
  @Idempotent()
  @CommandHandler()
  class PayHandler {
    execute() {}
  }
  abstract class WorkerHost {
    abstract process(): void;
  }
  @Processor('payments')
  @Idempotent()
  class PayProcessor extends WorkerHost {
    process() {}
  }
  @Idempotent()
  @Injectable()
  class Billing {
    charge() {}
  }
  @Injectable()
  class Heir extends Billing {}
  @Idempotent()
  @Injectable({ scope: Scope.REQUEST })
  class PerRequest {
    charge() {}
  }

  test.each([Gateway, PayHandler, PayProcessor, Billing, Heir, PerRequest])(
    'the class %p',
    (provider) => expectRefusal(startApp({ providers: [provider] }), provider.name),
  );

  class Payouts {
    @Idempotent() send() {}
  }

  describe.each([
    ['a class', Billing],
    ['a method', Payouts],
  ])('%s', (_what, Class) => {
    test.each([
      ['useClass', { useClass: Class }],
      ['useValue', { useValue: new Class() }],
      ['useFactory', { useFactory: () => new Class() }],
      [
        'an async useFactory',
        { useFactory: () => new Promise(setImmediate).then(() => new Class()) },
      ],
    ])('that %s provides', (_way, provider) =>
      expectRefusal(startApp({ providers: [{ provide: 'payments', ...provider }] }), Class.name),
    );
  });

  test('a route of a class that is a provider and no controller', async () => {
    @Injectable()
    class Misplaced {
      @Post() @Idempotent() pay() {}
    }
    await expect(startApp({ providers: [Misplaced] })).rejects.toThrow('Misplaced');
  });
});

test('what a request-scoped factory makes with @Idempotent() fails the request before any work', async () => {
  let runs = 0;
  class Payouts {
    @Idempotent() send() {
      runs++;
    }
  }
  @Controller()
  class Routes {
    constructor(private readonly payouts: Payouts) {}
    @Post() pay() {
      this.payouts.send();
    }
  }
  const providers = [{ provide: Payouts, scope: Scope.REQUEST, useFactory: () => new Payouts() }];
  const { send, logged } = await startApp({ controllers: [Routes], providers });
  expect([(await send('/', { key: 'k' })).status, runs]).toEqual([500, 0]);
  expect(logged.join()).toMatch(/Payouts has @Idempotent\(\).*@IdempotentMethod\(\)/);
});

test('providers that are no objects, or have getters that throw, do not disturb the start-up', async () => {
  class Lazy {
    get connection() {
      throw new Error('Not connected yet.');
    }
  }
  const values = [null, 0, 'text', Object.create(null), () => undefined, new Lazy()];
  const providers = values.map((useValue, index) => ({ provide: `value ${index}`, useValue }));
  expect((await startApp({ providers })).logged).toEqual([]);
});

describe.each(PLATFORMS)('on %s', (platform) => {
  test('a route that also listens for events is guarded both ways, or the start-up fails', async () => {
    let runs = 0;
    @Controller()
    class Orders {
      @Post() @OnEvent('order.paid') @Idempotent() pay(@Body() _order) {
        runs++;
      }
    }
    await startApp({ platform, controllers: [Orders] }).then(
      async ({ app }) => {
        // As the event emitter calls a listener.
        const emit = async () => app.get(Orders).pay({ idempotencyKey: 'k' });
        await Promise.allSettled([emit(), emit()]);
        expect(runs).toBe(1);
      },
      (error) => expect(error.message).toContain('Orders.pay'),
    );
  });

  test.each<[string, (pay: Function, self: object) => Function]>([
    ['binds', (pay, self) => pay.bind(self)],
    [
      'wraps',
      (pay, self) =>
        (...args) =>
          pay.apply(self, args),
    ],
  ])('a route that its constructor %s is guarded, or the start-up fails', async (_way, replace) => {
    let runs = 0;
    @Controller()
    class Orders {
      constructor() {
        Reflect.set(this, 'pay', replace(Reflect.get(this, 'pay'), this));
      }
      @Post() @Idempotent() pay() {
        return { run: ++runs };
      }
    }
    await startApp({ platform, controllers: [Orders] }).then(
      async ({ send }) => {
        const pay = async () => (await send('/', { key: 'k' })).json;
        expect([await pay(), await pay()]).toEqual([{ run: 1 }, { run: 1 }]);
      },
      (error) => expect(error.message).toContain('Orders.pay'),
    );
  });

  test('a bound route of a request-scoped controller never runs twice', async () => {
    let runs = 0;
    @Controller({ scope: Scope.REQUEST })
    class Orders {
      constructor() {
        this.pay = this.pay.bind(this);
      }
      @Post() @Idempotent() pay() {
        runs++;
      }
    }
    await startApp({ platform, controllers: [Orders] }).then(
      async ({ send }) => {
        await send('/', { key: 'k' });
        await send('/', { key: 'k' });
        expect(runs).toBeLessThan(2);
      },
      (error) => expect(error.message).toContain('Orders.pay'),
    );
  });

  test('a decorated base class guards the writes that its subclasses add, with its options', async () => {
    let runs = 0;
    @Idempotent({ header: 'X-Once' })
    abstract class Guarded {
      @Post('inherited') inherited() {
        return { run: ++runs };
      }
      @Post('replaced') replaced() {}
    }
    abstract class Between extends Guarded {
      @Post('between') between() {
        return { run: ++runs };
      }
    }
    @Controller()
    class Orders extends Between {
      @Post('added') added(@CurrentAttempt() attempt: Attempt) {
        return { run: ++runs, key: attempt.key };
      }
      @Post('replaced') override replaced() {
        return { run: ++runs };
      }
      @Get('read') read() {
        return { run: ++runs };
      }
    }
    for (const _app of ['first', 'second']) {
      runs = 0;
      const { send } = await startApp({ platform, controllers: [Orders] });
      for (const [index, key] of ['inherited', 'between', 'added', 'replaced'].entries()) {
        const pay = () => send(`/${key}`, { headers: { 'x-once': key } });
        expect([await pay(), await pay(), await send(`/${key}`)]).toMatchObject([
          { json: { run: index + 1 } },
          { json: { run: index + 1 }, replayed: true },
          { code: 'KEY_MISSING' },
        ]);
      }
      expect((await send('/read', { method: 'GET' })).json).toEqual({ run: 5 });
    }
  });

  test('a decorated controller that only reads so far starts', async () => {
    @Controller()
    @Idempotent()
    class Orders {
      @Get() list() {}
    }
    const { send } = await startApp({ platform, controllers: [Orders] });
    expect((await send('/', { method: 'GET' })).status).toBe(200);
  });
});
