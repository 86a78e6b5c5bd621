// The app under test. It has no state: its providers are in the test, which it reaches by `ask`.
import { Body, Controller, HttpException, Inject, Injectable, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { CurrentAttempt, IdempotencyModule, Idempotent, Resumable } from 'nestjs-idempotency-keys';
import type { Attempt, IdempotencyBackend, StepContext } from 'nestjs-idempotency-keys';
import { insertRow, type RowPlace } from '../../faults/app-rows.js';
import type { Platform } from '../../support/app.js';

export type Effect = 'order' | 'charge' | 'courier' | 'receipt' | 'undo' | 'stock';

/** A place in the app's code, where a test may hold it or have it throw. */
export type Point =
  | 'in the pipe'
  | 'in the handler'
  | 'before the steps'
  | `${Effect}: before its effect`
  | `${Effect}: after its effect`
  | `after ${Effect}`
  | 'in the catch';

export interface Cart {
  /** Also the idempotency key. */
  id: string;
  /** What the checkout does when the charge throws. Default: it passes the error on. */
  ifChargeFails?: 'undo' | 'succeed';
  /** Makes the result too large to keep. */
  wantsCatalogue?: boolean;
}

export type Question =
  | { kind: 'reach'; cart: string; point: Point }
  | { kind: 'call'; cart: string; effect: Effect; key: string }
  | { kind: 'find'; cart: string; effect: Effect; key: string };

export interface Reply {
  value?: unknown;
  /** With a status it is thrown as an `HttpException`. */
  error?: { message: string; status?: number | undefined };
}

export interface AppSettings {
  platform?: Platform;
  leaseMs?: number;
  ttlMs?: number;
  /** Whether it looks for lapsed records while the test lasts. */
  recovers?: boolean;
  /** An older version, whose route charges without steps. */
  withoutSteps?: boolean;
  /** A version whose courier step has no options. */
  withoutLookup?: boolean;
  /** With a table, the order and its undo are transactions. Without, they are rerun on their key. */
  table?: RowPlace | undefined;
}

const MAX_RESPONSE_BYTES = 10_000;

export async function startCheckoutApp(
  backend: IdempotencyBackend,
  { platform, leaseMs, ttlMs, recovers, withoutSteps, withoutLookup, table }: AppSettings,
  send: (question: Question) => Promise<Reply>,
) {
  async function ask(question: Question) {
    const { value, error } = await send(question);
    if (!error) return value;
    throw error.status ? new HttpException(error.message, error.status) : new Error(error.message);
  }

  const reach = (cart: Cart, point: Point) => ask({ kind: 'reach', cart: cart.id, point });

  async function perform(cart: Cart, effect: Effect, key: string, write?: () => Promise<unknown>) {
    await reach(cart, `${effect}: before its effect`);
    try {
      await write?.();
      return await ask({ kind: 'call', cart: cart.id, effect, key });
    } finally {
      await reach(cart, `${effect}: after its effect`);
    }
  }

  function writeRow(attempt: Attempt, cart: Cart, effect: 'order' | 'undo') {
    if (!table) {
      return attempt.step(effect, ({ key }) => perform(cart, effect, key), { onUnknown: 'rerun' });
    }
    const insert = ({ key, tx }: StepContext<any>) =>
      perform(cart, effect, key, () => insertRow(table, tx, cart.id, effect));
    return attempt.step(effect, insert, { transaction: true });
  }

  const chargeCard = (attempt: Attempt, cart: Cart) =>
    attempt.step('charge', ({ key }) => perform(cart, 'charge', key), { onUnknown: 'rerun' });

  @Injectable()
  class Checkout {
    @Resumable('checkout')
    async place(attempt: Attempt, cart: Cart) {
      await reach(cart, 'before the steps');
      const order = await writeRow(attempt, cart, 'order');
      await reach(cart, 'after order');

      let charge: unknown;
      try {
        charge = await chargeCard(attempt, cart);
      } catch (error) {
        await reach(cart, 'in the catch');
        if (cart.ifChargeFails === 'succeed') return { order };
        if (cart.ifChargeFails === 'undo') {
          await writeRow(attempt, cart, 'undo');
          await reach(cart, 'after undo');
        }
        throw error;
      }
      await reach(cart, 'after charge');

      const lookup = ({ key }) => ask({ kind: 'find', cart: cart.id, effect: 'courier', key });
      const courier = await attempt.step(
        'courier',
        ({ key }) => perform(cart, 'courier', key),
        withoutLookup ? {} : { lookup },
      );
      await reach(cart, 'after courier');

      await attempt.step('receipt', ({ key }) => perform(cart, 'receipt', key), {
        onUnknown: 'skip',
      });
      await reach(cart, 'after receipt');
      const catalogue = cart.wantsCatalogue ? 'x'.repeat(MAX_RESPONSE_BYTES) : undefined;
      return { order, charge, courier, catalogue };
    }
  }

  const pipe = { transform: (cart: Cart) => reach(cart, 'in the pipe').then(() => cart) };

  @Controller()
  class Checkouts {
    constructor(@Inject(Checkout) private readonly checkout: Checkout) {}

    @Post('checkout')
    @Idempotent({ steps: !withoutSteps, maxResponseBytes: MAX_RESPONSE_BYTES })
    async pay(@Body(pipe) cart: Cart, @CurrentAttempt() attempt: Attempt) {
      await reach(cart, 'in the handler');
      if (withoutSteps) return perform(cart, 'charge', attempt.deriveKey('charge'));
      return this.checkout.place(attempt, cart);
    }

    @Post('side-by-side')
    @Idempotent({ steps: true })
    async sideBySide(@Body() cart: Cart, @CurrentAttempt() attempt: Attempt) {
      try {
        const [charge, stock] = await Promise.all([
          chargeCard(attempt, cart),
          attempt.step('stock', ({ key }) => perform(cart, 'stock', key), { onUnknown: 'rerun' }),
        ]);
        return { charge, stock };
      } catch (error) {
        await reach(cart, 'in the catch');
        throw error;
      }
    }
  }

  const recoveryIntervalMs = recovers ? 50 : 3_600_000;
  // A test may end with work that is held for good.
  const options = { backend, leaseMs, ttlMs, recoveryIntervalMs, shutdownTimeoutMs: 200 };

  @Module({
    imports: [IdempotencyModule.forRoot(options)],
    controllers: [Checkouts],
    providers: [Checkout],
  })
  class App {}

  const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
  const app = await NestFactory.create(App, adapter, { logger: false, abortOnError: false });
  await app.listen(0, '127.0.0.1');
  return app;
}
