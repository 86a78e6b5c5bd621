import { describe, expect, test } from '@jest/globals';
import { Controller, Global, Injectable, Module, Post, Scope, SetMetadata } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { OnEvent } from '@nestjs/event-emitter';
import { EventPattern } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { SubscribeMessage } from '@nestjs/websockets';
import {
  CurrentAttempt,
  IdempotencyModule,
  IdempotentMethod,
  Resumable,
  type Attempt,
  type IdempotentMethodOptions,
} from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { FlakyStore } from '../support/flaky-store.js';
import { pausedWork } from '../support/latch.js';

const PAY = { scope: 'pay', key: (id) => id };
const codeOf = (call: Promise<unknown>) => call.catch((error) => error.code ?? error.message);

/** A new class each time, with its own count of runs. */
function billing(options: Partial<IdempotentMethodOptions> = {}, work = (run): any => run) {
  let runs = 0;
  @Injectable()
  class Billing {
    @IdempotentMethod({ ...PAY, ...options })
    async pay(_id?: string, _amount?: unknown): Promise<any> {
      return work(++runs);
    }
  }
  return Billing;
}

async function start(Billing: ReturnType<typeof billing>, options = {}) {
  const started = await startApp({ providers: [Billing], options });
  return { ...started, billing: started.app.get(Billing) };
}

describe('a method under @IdempotentMethod()', () => {
  test('runs once for each key, and refuses other arguments or no key', async () => {
    const { billing: it } = await start(billing());
    expect([await it.pay('a'), await it.pay('a', undefined), await it.pay('b')]).toEqual([1, 1, 2]);
    expect(await codeOf(it.pay('a', 5))).toBe('IDEMPOTENCY_PAYLOAD_MISMATCH');
    expect(await codeOf(it.pay())).toBe('IDEMPOTENCY_KEY_MISSING');
  });

  test('shares its record with run(), and gives its type back', async () => {
    class Receipt {}
    const payload = (_id, amount) => amount;
    const { billing: it, service } = await start(billing({ payload, type: Receipt }));
    await service.run({ scope: 'pay', key: 'a', payload: 5 }, () => ({ by: 'run' }));
    expect(await it.pay('a', 5)).toStrictEqual(Object.assign(new Receipt(), { by: 'run' }));
  });

  test('gets the attempt, which is no part of the payload, and takes the options of a call', async () => {
    let charges = 0;
    let runs = 0;
    @Injectable()
    class Checkout {
      @IdempotentMethod({ ...PAY, steps: true })
      async place(_id: string, @CurrentAttempt() attempt?: any) {
        await (attempt as Attempt).step('charge', () => ++charges);
        if (++runs === 1) throw new Error('After the charge.');
        return attempt.key;
      }
    }
    const checkout = (await startApp({ providers: [Checkout] })).app.get(Checkout);
    await expect(checkout.place('a', 'a token')).rejects.toThrow('After the charge.');
    expect([await checkout.place('a', 'another token'), charges]).toEqual(['a', 1]);
  });

  test('keeps callers apart, and runs for none that it cannot name', async () => {
    const { billing: it } = await start(billing({ caller: (_id, user) => user }));
    const calls = [it.pay('a', 'ada'), it.pay('a', 'bob')];
    expect([...(await Promise.all(calls)), await it.pay('a', 'ada')]).toEqual([1, 2, 1]);
    await expect(it.pay('a')).rejects.toThrow('The caller option of Billing.pay gave undefined');
  });

  test.each([
    ['refuse', 'IDEMPOTENCY_IN_PROGRESS'],
    ['skip', undefined],
  ] as const)("with '%s' gives a duplicate in progress %s", async (onDuplicate, outcome) => {
    const work = pausedWork();
    const { billing: it } = await start(billing({ onDuplicate }, () => work.run().then(() => 1)));
    const first = it.pay('a');
    await work.started;
    expect(await codeOf(it.pay('a'))).toBe(outcome);
    work.end();
    expect([await first, await it.pay('a')]).toEqual([1, 1]);
  });

  test('does not skip the refusal of a call inside it', async () => {
    const [inner, work] = [{ scope: 'inner', key: 'k' }, pausedWork()];
    const Billing = billing({ onDuplicate: 'skip' }, () => service.run(inner, () => 2));
    const { billing: it, service } = await start(Billing);
    const running = service.run(inner, work.run);
    await work.started;
    expect(await codeOf(it.pay('a'))).toBe('IDEMPOTENCY_IN_PROGRESS');
    work.end();
    await running;
  });

  test('keeps metadata and its guard in any order of decorators', async () => {
    const Wrapping = (): MethodDecorator => (_prototype, _name, descriptor: any) => {
      const inner = descriptor.value;
      descriptor.value = function (...args) {
        return inner.apply(this, args);
      };
    };
    let runs = 0;
    @Injectable()
    class Orders {
      @SetMetadata('above', 1) @IdempotentMethod(PAY) @SetMetadata('below', 2) async tagged() {}
      @Wrapping() @IdempotentMethod(PAY) @Wrapping() async wrapped(_id: string) {
        return ++runs;
      }
    }
    const orders = (await startApp({ providers: [Orders] })).app.get(Orders);
    const tagged = Reflect.get(orders, 'tagged');
    expect(['above', 'below'].map((key) => Reflect.getMetadata(key, tagged))).toEqual([1, 2]);
    expect([await orders.wrapped('a'), await orders.wrapped('a')]).toEqual([1, 1]);
  });
});

test('a listener reports an event as dropped if its key or payload cannot be read', async () => {
  @Injectable()
  class Listener {
    @OnEvent('paid')
    @IdempotentMethod({ scope: 'paid', key: (order) => order.id })
    async send(_order: unknown) {}
  }
  const { app, service } = await startApp({ providers: [Listener] });
  const keys: unknown[] = [];
  service.on('dropped', ({ key }) => keys.push(key));
  for (const order of [{ id: 'o1', total: () => 45 }, {}, null]) {
    await codeOf(app.get(Listener).send(order));
  }
  await eventually(() => expect(keys).toEqual(['o1', '', '']));
});

describe('a held call', () => {
  test('runs once the store is back', async () => {
    const backend = new FlakyStore();
    const { billing: it } = await start(billing({ holdMs: 60_000 }), { backend });
    backend.isAway = true;
    const calls = Promise.all([it.pay('a'), it.pay('a')]);
    await backend.returnAfterRetries();
    expect(await calls).toEqual([1, 1]);
  });

  test.each([
    ['at once by default', {}],
    ['after holdMs', { holdMs: 100 }],
    ['before a record could have expired', { holdMs: 600_000, ttlMs: 200 }],
  ])('is refused %s', async (_when, options) => {
    const backend = new FlakyStore();
    const { billing: it } = await start(billing(options), { backend });
    backend.isAway = true;
    expect(await codeOf(it.pay('a'))).toBe('IDEMPOTENCY_STORE_UNAVAILABLE');
    expect(backend.failures).toBeLessThan(4);
  });

  test.each([
    ['runs if the store returns in time', 30_000, 1],
    ['is refused after shutdownTimeoutMs', 0, 'IDEMPOTENCY_STORE_UNAVAILABLE'],
  ])('at shutdown %s', async (_what, shutdownTimeoutMs, outcome) => {
    const backend = new FlakyStore();
    const Billing = billing({ holdMs: 600_000 });
    const { billing: it, app } = await start(Billing, { backend, shutdownTimeoutMs });
    backend.isAway = true;
    const call = codeOf(it.pay('a'));
    await eventually(() => expect(backend.failures).toBeGreaterThan(0));
    await Promise.all([app.close(), shutdownTimeoutMs && backend.returnAfterRetries()]);
    expect(await call).toBe(outcome);
  });
});

describe('it guards a provider', () => {
  const later = () => new Promise((resolve) => setTimeout(resolve, 50));
  const WAYS: [string, (Class) => object][] = [
    ['from useClass', (Class) => ({ useClass: Class })],
    ['that is a subclass', (Class) => ({ useClass: class Heir extends Class {} })],
    ['from useValue', (Class) => ({ useValue: new Class() })],
    ['from useFactory', (Class) => ({ useFactory: () => new Class() })],
    ['from a slow factory', (Class) => ({ useFactory: () => later().then(() => new Class()) })],
    ...[Scope.REQUEST, Scope.TRANSIENT].flatMap((scope): typeof WAYS => [
      [`of a class in scope ${Scope[scope]}`, (Class) => ({ scope, useClass: Class })],
      [`of a factory in ${Scope[scope]}`, (Class) => ({ scope, useFactory: () => new Class() })],
    ]),
  ];

  test.each(WAYS)('%s, in each of two apps with its own backend', async (_way, provide) => {
    const Billing = billing();
    @Controller()
    class Routes {
      constructor(private readonly billing: any) {}
      @Post() async pay() {
        return { run: await this.billing.pay('a') };
      }
    }
    Reflect.defineMetadata('design:paramtypes', [Billing], Routes);
    const startOne = () =>
      startApp({
        controllers: [Routes],
        providers: [{ provide: Billing, ...provide(Billing) } as any],
      });
    const [first, second] = [await startOne(), await startOne()];
    const runs: unknown[] = [];
    for (const { send } of [first, second, first, second]) runs.push((await send('/')).json.run);
    expect(runs).toEqual([1, 2, 1, 2]);
  });

  test.each(WAYS.slice(0, 5))('%s, before any lifecycle hook', async (_way, provide) => {
    const Billing = billing();
    const module = await Test.createTestingModule({
      imports: [IdempotencyModule.forRoot()],
      providers: [{ provide: Billing, ...provide(Billing) } as any],
    }).compile();
    const it = module.get(Billing);
    expect([await it.pay('a'), await it.pay('a')]).toEqual([1, 1]);
  });

  test('that binds the method in its constructor, and calls it in the first hook', async () => {
    const results: unknown[] = [];
    @Injectable()
    class Early extends billing() {
      bound = this.pay.bind(this);
      async onModuleInit() {
        results.push(await this.bound('a'), await this.bound('a'));
      }
    }
    @Global()
    @Module({ providers: [Early] })
    class First {}
    await startApp({ options: false, imports: [First, IdempotencyModule.forRoot()] });
    expect(results).toEqual([1, 1]);
  });

  test('of a module that is loaded lazily', async () => {
    const Billing = billing();
    @Module({ providers: [Billing] })
    class Lazy {}
    const { app } = await startApp({});
    const it = (await app.get(LazyModuleLoader).load(() => Lazy)).get(Billing);
    expect([await it.pay('a'), await it.pay('a')]).toEqual([1, 1]);
  });

  test('and destroys it only after the calls that are under way', async () => {
    const [work, order] = [pausedWork(), [] as string[]];
    @Injectable()
    class Closing extends billing({}, () => work.run().then(() => order.push('ran'))) {
      onModuleDestroy() {
        order.push('destroyed');
      }
    }
    const backend = new FlakyStore();
    const { app } = await startApp({ providers: [Closing], options: { backend } });
    const call = app.get(Closing).pay('a');
    await work.started;
    await Promise.all([app.close(), call, later().then(() => work.end())]);
    expect(order).toEqual(['ran', 'destroyed']);
  });
});

describe('an error names the remedy', () => {
  test('for a call on an instance that Nest does not know, or on none', async () => {
    const Billing = billing();
    const { billing: it } = await start(Billing);
    for (const call of [new Billing().pay('a'), it.pay.call(undefined, 'a')]) {
      await expect(call).rejects.toThrow(/Billing\.pay .* did not run\. Get the instance from/);
    }
    expect(await it.pay('b')).toBe(1);
  });

  test('for an app without the module', async () => {
    const starting = startApp({ options: false, providers: [billing()] });
    await expect(starting).rejects.toThrow(/Billing[^]*IdempotencyModule\.forRoot\(\)/);
  });

  test('for one instance in two apps, unless the first has closed', async () => {
    const useValue = new (billing())();
    const startOne = () => startApp({ providers: [{ provide: 'billing', useValue }] });
    const { app } = await startOne();
    await expect(startOne()).rejects.toThrow('a provider of two apps');
    await app.close();
    await startOne();
    expect(await useValue.pay('a')).toBe(1);
  });

  test('for an override without the decorator', async () => {
    class Heir extends billing() {
      override async pay() {}
    }
    for (const provider of [Heir, { provide: Heir, useFactory: () => new Heir() }]) {
      const starting = startApp({ providers: [provider] });
      await expect(starting).rejects.toThrow('Heir.pay would run unprotected');
    }
  });

  test('for two listeners that inherit one scope, unless a caller tells them apart', async () => {
    const startWith = (options) => {
      class Base {
        @OnEvent('paid') @IdempotentMethod({ ...PAY, ...options }) async send() {}
      }
      return startApp({ providers: [class Mail extends Base {}, class Sms extends Base {}] });
    };
    await expect(startWith({})).rejects.toThrow('Mail and Sms both listen with Base.send');
    await startWith({ caller: () => 'its own' });
  });

  test("for a gateway that would give one client another's result", async () => {
    class Gateway {
      @SubscribeMessage('pay') @IdempotentMethod(PAY) async pay() {}
    }
    await expect(startApp({ providers: [Gateway] })).rejects.toThrow('Add the option caller');
  });

  test("for a handler of a transport's events, which it would drop in an outage", async () => {
    @Controller()
    class Events {
      @EventPattern('paid') @IdempotentMethod(PAY) async paid() {}
    }
    await expect(startApp({ controllers: [Events] })).rejects.toThrow('Use @Idempotent()');
  });

  test('for a method that is resumable too', async () => {
    class Both {
      @Resumable('pay') @IdempotentMethod(PAY) async pay() {}
    }
    await expect(startApp({ providers: [Both] })).rejects.toThrow('Move @Resumable()');
  });

  test('for a transaction on a backend without any, at start-up', async () => {
    await expect(start(billing({ transaction: true }))).rejects.toThrow('Billing.pay asks for');
  });

  test.each([
    [{ key: undefined }, 'key must be a function'],
    [{ key: 'id' }, 'key must be a function'],
    [{ scope: '' }, 'scope must name the operation'],
    [{ onDuplicate: 'drop' }, "onDuplicate must be one of 'refuse', 'skip'"],
    [{ header: 'X' }, "has no option 'header'"],
  ])('for the options %p', (options: any, message) => {
    expect(() => billing(options)).toThrow(message);
  });
});
