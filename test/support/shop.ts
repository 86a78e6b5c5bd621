import { All, Body, Controller, Req } from '@nestjs/common';
import {
  CurrentAttempt,
  Idempotent,
  type Attempt,
  type IdempotencyModuleOptions,
  type IdempotencyService,
  type IdempotentOptions,
} from 'nestjs-idempotency-keys';
import { startApp, type AppSetup } from './app.js';
import type { Sent } from './client.js';

export interface Call {
  /** Counts entries into the handler, from 1. */
  run: number;
  body: any;
  request: any;
  /** Only with the `response` setting. */
  response: any;
  attempt: Attempt;
  service: IdempotencyService;
}

export interface ShopSetup extends AppSetup {
  options?: IdempotencyModuleOptions;
  handler?: (call: Call) => unknown;
  route?: IdempotentOptions;
  /** Decorators written below `@Idempotent()`. Their interceptors are outside ours. */
  outer?: MethodDecorator[];
  /** Decorators written above `@Idempotent()`. Their interceptors are inside ours. */
  inner?: MethodDecorator[];
  /** A decorator for the handler's `response` parameter. */
  response?: ParameterDecorator;
}

/** An app with one guarded handler, on any method and under `/pay` and `/refund`. */
export async function startShop(setup: ShopSetup) {
  const {
    handler = ({ run }) => ({ charge: run }),
    route,
    outer = [],
    inner = [],
    response,
    ...app
  } = setup;
  const stacked: MethodDecorator = (...target) => {
    for (const decorate of [...outer, Idempotent(route), ...inner]) decorate(...target);
  };
  let runs = 0;

  @Controller()
  class Payments {
    @All(['pay', 'refund'])
    @stacked
    pay(
      @Body() body,
      @CurrentAttempt() attempt: Attempt,
      @Req() request,
      @(response ?? (() => undefined)) reply,
    ) {
      return handler({
        run: ++runs,
        body,
        request,
        response: reply,
        attempt,
        service: shop.service,
      });
    }
  }

  const shop = await startApp({ ...app, controllers: [Payments] });
  return {
    ...shop,
    get runs() {
      return runs;
    },
    /** The same request each time, but for what `sent` changes. */
    pay: (sent?: Sent, path = '/pay') =>
      shop.send(path, { key: 'k1', body: { amount: 45 }, ...sent }),
  };
}

export type Shop = Awaited<ReturnType<typeof startShop>>;

/** Starts a shop on the platform and backend under test. */
export type OpenShop = (setup?: ShopSetup) => Promise<Shop>;
