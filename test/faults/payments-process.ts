// A payments API in a process of its own. `startPayments` runs it.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Headers, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import {
  CurrentAttempt,
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  type Attempt,
} from 'nestjs-idempotency-keys';
import type { Entry, ProcessSetup } from './payments.js';
import { openStore } from './stores.js';

const setup: ProcessSetup & { ledger: string; leaseMs: number } = JSON.parse(process.argv[2]!);
const { ledger, store, options, leaseMs, clockOffsetMs = 0 } = setup;

const trueNow = Date.now;
Date.now = () => trueNow() + clockOffsetMs;
globalThis.Date = new Proxy(Date, {
  construct: (target, given) => Reflect.construct(target, given.length ? given : [Date.now()]),
});

const orders = new EventEmitter();
process.on('message', (order: string) => orders.emit(order));
process.on('disconnect', () => process.exit(1));

/** Written before anything else happens, so that no kill can lose it. */
function note(event: Entry['event'], { key, recovering = false }, derived = '') {
  const entry: Entry = { event, key, recovering, derived, pid: process.pid };
  appendFileSync(ledger, `${JSON.stringify(entry)}\n`);
}

async function pay(attempt: Attempt, hold?: string) {
  attempt.signal.addEventListener('abort', () => note('aborted', attempt));
  const released = hold && once(orders, `finish ${attempt.key}`);
  note('charged', attempt, attempt.deriveKey('charge'));
  await released;
  return { receipt: attempt.key, pid: process.pid, at: Date.now() };
}

@Controller()
class Payments {
  @Post('default')
  @Idempotent()
  byDefault(@CurrentAttempt() attempt: Attempt, @Headers('x-hold') hold?: string) {
    return pay(attempt, hold);
  }

  @Post('leased')
  @Idempotent({ leaseMs, ttlMs: 600_000 })
  leased(@CurrentAttempt() attempt: Attempt, @Headers('x-hold') hold?: string) {
    return pay(attempt, hold);
  }

  @Post('rerun')
  @Idempotent({ leaseMs, onUnknown: 'rerun' })
  rerun(@CurrentAttempt() attempt: Attempt, @Headers('x-hold') hold?: string) {
    return pay(attempt, hold);
  }

  @Post('brief')
  @Idempotent()
  async brief(@CurrentAttempt() attempt: Attempt) {
    return (await Promise.all([pay(attempt), sleep(50)]))[0];
  }

  @Post('waiting')
  @Idempotent({ waitMs: 50_000 })
  waiting(@CurrentAttempt() attempt: Attempt, @Headers('x-hold') hold?: string) {
    return pay(attempt, hold);
  }
}

const { backend, close } = await openStore(store);

const closer = { [setup.closesIn ?? 'onApplicationShutdown']: close };

@Module({ providers: [{ provide: 'Closer', useValue: closer }] })
class Client {}

@Module({
  imports: [Client, IdempotencyModule.forRoot({ ...options, backend })],
  controllers: [Payments],
})
class App {}

const { platform = 'express', forceCloseConnections, listener = 'hooks' } = setup;
const adapter =
  platform === 'express'
    ? new ExpressAdapter()
    : new (await import('@nestjs/platform-fastify')).FastifyAdapter({
        http2: platform === 'http2',
      } as never);
const app = await NestFactory.create(App, adapter, {
  logger: ['error', 'fatal'],
  forceCloseConnections,
});
if (listener === 'hooks') app.enableShutdownHooks();
if (listener === 'signal-exit') (await import('signal-exit')).onExit(() => undefined);
else if (listener === 'sends-again') {
  process.once('SIGTERM', () => setImmediate(() => process.kill(process.pid, 'SIGTERM')));
} else if (listener !== 'none') process.once('SIGTERM', () => process.send!('stopping'));
process.send!('loaded');
await once(orders, 'start');
await app.listen(0, '127.0.0.1');
process.send!(await app.getUrl());

async function takeJobs(jobMs: number) {
  const work = (attempt: Attempt) => Promise.all([pay(attempt), sleep(jobMs)]);
  const service = app.get(IdempotencyService);
  for (;;) {
    const key = `job ${process.pid} ${randomUUID()}`;
    await service.run({ scope: 'jobs', key }, work).catch(() => note('refused', { key }));
    await new Promise(setImmediate);
  }
}

if (setup.hasWorkers) for (const jobMs of [20, 30, 500, 700]) void takeJobs(jobMs);
