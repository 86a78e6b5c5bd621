import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { Controller, Post } from '@nestjs/common';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { GuardsContextCreator } from '@nestjs/core/guards/guards-context-creator.js';
import { ContextCreator } from '@nestjs/core/helpers/context-creator.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { InterceptorsContextCreator } from '@nestjs/core/interceptors/interceptors-context-creator.js';
import { PipesContextCreator } from '@nestjs/core/pipes/pipes-context-creator.js';
import { Field, Int, Mutation, ObjectType, Query, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, MessagePattern, Server, ServerTCP } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';

// Read before the module is loaded, so these are Nest's own.
const createContext = Reflect.get(ContextCreator.prototype, 'createContext');
const intercept = Reflect.get(InterceptorsConsumer.prototype, 'intercept');
const addHandler = Reflect.get(Server.prototype, 'addHandler');

const { Idempotent } = await import('nestjs-idempotency-keys');
const { PLATFORMS, startApp } = await import('../support/app.js');
const { closeLater, DRIVERS, startGraphql, tcp } = await import('../transports/wires.js');

const undos: (() => void)[] = [];
afterEach(() => undos.splice(0).forEach((undo) => undo()));

/** Sets a property, or deletes it for `undefined`, until the test ends. */
function replace(target: object, name: string, value: unknown) {
  const old = Object.getOwnPropertyDescriptor(target, name);
  undos.unshift(() =>
    old ? Object.defineProperty(target, name, old) : Reflect.deleteProperty(target, name),
  );
  if (value) Reflect.set(target, name, value);
  else Reflect.deleteProperty(target, name);
}

/** Starts an app, calls `compiled` before Nest reads its handlers, and gives a way to call one. */
type Start = (work: () => number, compiled: () => void) => Promise<() => Promise<unknown>>;

const overHttp =
  (platform): Start =>
  async (work, configure) => {
    @Controller()
    class Payments {
      @Post() @Idempotent() pay() {
        return { id: work() };
      }
    }
    const { send } = await startApp({ platform, controllers: [Payments], configure });
    return async () => (await send('/', { key: 'k' })).json.id;
  };

@ObjectType()
class Receipt {
  @Field(() => Int) id!: number;
}

const overGraphql =
  (driver): Start =>
  async (work, configure) => {
    @Resolver()
    class Payments {
      @Query(() => Int) ping() {}
      @Mutation(() => Receipt) @Idempotent() pay() {
        return Object.assign(new Receipt(), { id: work() });
      }
    }
    const setup = { providers: [Payments], configure };
    const { ask } = await startGraphql(driver, { autoSchemaFile: true }, setup);
    return async () => (await ask('mutation { pay { id } }', 'k')).data?.pay.id;
  };

const overTcp: Start = async (work, compiled) => {
  @Controller()
  class Payments {
    @MessagePattern('pay') @Idempotent() pay() {
      return work();
    }
  }
  const address = await tcp();
  await startApp({
    controllers: [Payments],
    configure: (app) => {
      compiled();
      closeLater(app.connectMicroservice(address));
      return app.startAllMicroservices();
    },
  });
  const client = ClientProxyFactory.create(address as any);
  closeLater(client);
  return () => lastValueFrom(client.send('pay', { idempotencyKey: 'k' })).catch(() => undefined);
};

async function expectNoWork(start: Start, compiled = () => {}) {
  let runs = 0;
  const pay = await start(() => ++runs, compiled).catch(() => undefined);
  expect([await pay?.(), await pay?.(), runs]).toEqual([undefined, undefined, 0]);
}

// This comes first, so that the module cannot have read the storage in an earlier test.
test.each(DRIVERS)("no mutation runs on %s without Nest's storage of GraphQL types", (driver) => {
  replace(globalThis, 'GqlTypeMetadataStorage', undefined);
  return expectNoWork(overGraphql(driver));
});

describe.each<[string, Start]>([
  ...PLATFORMS.map((platform): [string, Start] => [platform, overHttp(platform)]),
  ...DRIVERS.map((driver): [string, Start] => [driver, overGraphql(driver)]),
  ['TCP', overTcp],
])('on %s', (_name, start) => {
  test('the work runs once while every hook is in place', async () => {
    let runs = 0;
    const pay = await start(
      () => ++runs,
      () => {},
    );
    expect([await pay(), await pay()]).toEqual([1, 1]);
  });

  test("no work runs when Nest's own createContext() is put back", () =>
    expectNoWork(start, () => replace(ContextCreator.prototype, 'createContext', createContext)));

  test('no work runs when Nest lists interceptors without the shared createContext()', () => {
    replace(InterceptorsContextCreator.prototype, 'createContext', createContext);
    return expectNoWork(start);
  });

  test('no work runs when Nest has moved createContext() to other classes', () => {
    for (const { prototype } of [
      BaseExceptionFilterContext,
      GuardsContextCreator,
      InterceptorsContextCreator,
      PipesContextCreator,
    ]) {
      replace(prototype, 'createContext', createContext);
    }
    replace(ContextCreator.prototype, 'createContext', undefined);
    return expectNoWork(start);
  });
});

describe.each(PLATFORMS)('a route on %s without other interceptors runs once', (platform) => {
  test.each([
    ["outside Nest's observables", () => {}, 0],
    [
      "inside them when Nest's own intercept() is put back",
      () => replace(InterceptorsConsumer.prototype, 'intercept', intercept),
      1,
    ],
  ])('%s', async (_name, compiled, observed) => {
    const { prototype } = InterceptorsConsumer;
    const transformDeferred = jest.fn(Reflect.get(prototype, 'transformDeferred'));
    replace(prototype, 'transformDeferred', transformDeferred);
    let runs = 0;
    const pay = await overHttp(platform)(() => ++runs, compiled);
    expect([await pay(), await pay()]).toEqual([1, 1]);
    expect(transformDeferred).toHaveBeenCalledTimes(observed);
  });
});

describe('no message handler runs', () => {
  test("when Nest's own addHandler() is put back", () =>
    expectNoWork(overTcp, () => replace(Server.prototype, 'addHandler', addHandler)));

  test('when Nest has moved addHandler() to another class', () => {
    replace(ServerTCP.prototype, 'addHandler', addHandler);
    replace(Server.prototype, 'addHandler', undefined);
    return expectNoWork(overTcp);
  });
});
