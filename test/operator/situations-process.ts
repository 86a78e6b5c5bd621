// A shop in a process of its own. `makeSituations` runs it.
import { appendFileSync } from 'node:fs';
import { Controller, Headers, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  CurrentAttempt,
  IdempotencyModule,
  Idempotent,
  type Attempt,
} from 'nestjs-idempotency-keys';
import { openStore } from '../faults/stores.js';
import type { Effect, ShopSetup } from './situations.js';

const { store, options, ledger }: ShopSetup = JSON.parse(process.argv[2]!);
process.on('disconnect', () => process.exit(1));

/** Has an effect at a provider. With `hang`, the provider's answer never comes. */
async function callProvider(name: string, attempt: Attempt, hang?: string) {
  const effect: Effect = { name, key: attempt.key, derivedKey: attempt.deriveKey(name) };
  appendFileSync(ledger, `${JSON.stringify(effect)}\n`);
  if (hang) await new Promise(() => undefined);
  return { id: `${name}_${attempt.key}` };
}

@Controller()
class Shop {
  @Post('payments')
  @Idempotent()
  async pay(@CurrentAttempt() attempt: Attempt, @Headers('x-hang') hang?: string) {
    await attempt.note({ order: 7 });
    return callProvider('charge', attempt, hang);
  }

  @Post('checkout')
  @Idempotent({ steps: true })
  async checkout(@CurrentAttempt() attempt: Attempt, @Headers('x-fail') fail?: string) {
    await attempt.note({ cart: 12 });
    const order = await attempt.step('order', () => callProvider('order', attempt));
    const charge = await attempt.step('charge', async () => {
      const made = await callProvider('charge', attempt);
      if (fail) throw new Error('The card provider hung up.');
      return made;
    });
    await attempt.step('receipt', () => callProvider('receipt', attempt));
    return { order, charge };
  }

  @Post('payouts')
  @Idempotent()
  payOut(@CurrentAttempt() attempt: Attempt, @Headers('x-hang') hang?: string) {
    return callProvider('payout', attempt, hang);
  }

  @Post('refunds')
  @Idempotent()
  async refund(@CurrentAttempt() attempt: Attempt) {
    await callProvider('refund', attempt);
    return { refunded: 4500 };
  }
}

const { backend } = await openStore(store);

@Module({ imports: [IdempotencyModule.forRoot({ ...options, backend })], controllers: [Shop] })
class App {}

const app = await NestFactory.create(App, { logger: ['fatal'] });
app.use((request, _response, next) => {
  request.user = { id: request.headers['x-user'] };
  next();
});
await app.listen(0, '127.0.0.1');
process.send!(await app.getUrl());
