// A payments API, as each of the app processes runs it.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Body, Controller, Headers, HttpException, Module, Post, Res } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  CurrentAttempt,
  IdempotencyModule,
  Idempotent,
  type Attempt,
} from 'nestjs-idempotency-keys';
import { insertRow } from '../test/faults/app-rows.js';
import { openStore } from '../test/faults/stores.js';
import { Checkouts, takeAnswer } from './checkout.js';
import { cutOff } from './cut-off.js';
import { openLedgerFile } from './ledger.js';
import { Operations } from './operations.js';
import type { AppSetup, Mishap, Order, RunMessage } from './protocol.js';
import { SABOTAGES } from './sabotage.js';

const setup = JSON.parse(process.argv[2]!) as AppSetup;
const transaction = setup.work === 'transaction';
const appendLine = openLedgerFile(setup.ledger);
const letGo = new EventEmitter();
process.on('message', (message: RunMessage) => {
  if ('letGo' in message) letGo.emit(message.letGo);
  else if ('measureHeap' in message) reportHeap();
  else if ('isCutOff' in message) cutOff(backend, message.isCutOff);
  else takeAnswer(message);
});
process.on('disconnect', () => process.exit(1));

function reportHeap(): void {
  globalThis.gc!();
  // Buffers are outside the heap proper, and can leak as well.
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  process.send!({ heapBytes: heapUsed + arrayBuffers });
}

async function hold(key: string): Promise<void> {
  process.send!({ holding: key });
  await once(letGo, key);
}

@Controller()
class Payments {
  @Post('payments')
  @Idempotent({ transaction })
  async pay(
    @Body() { workMs, declined }: Order,
    @Headers('x-mishap') mishap: Mishap | undefined,
    @CurrentAttempt() attempt: Attempt,
    @Res({ passthrough: true }) response: { header(name: string, value: string): unknown },
  ): Promise<object> {
    const { key } = attempt;
    if (mishap === 'hold-busy') await hold(key);
    if (mishap === 'busy' || mishap === 'hold-busy') {
      attempt.allowRetry();
      throw new HttpException({ code: 'PROVIDER_BUSY' }, 503);
    }

    const effect = { key, id: randomUUID(), declined };
    if (transaction) await insertRow(setup.store, attempt.tx, key, effect);
    else appendLine(effect);

    if (mishap === 'hold') await hold(key);
    if (workMs > 0) await sleep(workMs);
    if (mishap === 'error') throw new HttpException({ code: 'PROVIDER_ERROR' }, 502);
    response.header('location', `/charges/${effect.id}`);
    const receipt = { key, charge: effect.id };
    if (declined) throw new HttpException(receipt, 402);
    return receipt;
  }
}

const { backend, client } = await openStore(setup.store);
if (setup.sabotage)
  SABOTAGES[setup.sabotage](backend, { client, keyPrefix: `${setup.store.space}:` });

@Module({
  imports: [
    IdempotencyModule.forRoot({
      backend,
      ...setup.times,
    }),
  ],
  controllers: [setup.work === 'steps' ? Checkouts : Payments, Operations],
  providers: [{ provide: 'setup', useValue: setup }],
})
class App {}

const adapter =
  setup.platform === 'express'
    ? new (await import('@nestjs/platform-express')).ExpressAdapter()
    : new (await import('@nestjs/platform-fastify')).FastifyAdapter();
const app = await NestFactory.create(App, adapter, { logger: false, abortOnError: false });
if (setup.hasShutdownHooks) app.enableShutdownHooks();
await app.listen(0, '127.0.0.1');
process.send!({ listening: await app.getUrl() });
