// A payments API, as each of the app processes runs it.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Body,
  Controller,
  Headers,
  HttpException,
  Inject,
  Module,
  Post,
  Res,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  CurrentAttempt,
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  type Attempt,
  type RecordReport,
} from 'nestjs-idempotency-keys';
import { insertRow } from '../test/faults/app-rows.js';
import { openStore } from '../test/faults/stores.js';
import { Checkouts, takeAnswer } from './checkout.js';
import { cutOff } from './cut-off.js';
import { openLedgerFile } from './ledger.js';
import {
  checkoutReply,
  spell,
  type AppSetup,
  type Inspection,
  type Mishap,
  type Order,
  type Reply,
  type Ruling,
  type RunMessage,
  type UnknownPage,
} from './protocol.js';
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

const ANONYMOUS = { kind: 'http', scope: '' } as const;

/** The background saves the result of the method, which a later retry turns into this reply. */
function replyFrom(result: NonNullable<RecordReport['result']>): Reply {
  if ('value' in result) return checkoutReply(201, result.value);
  if ('error' in result) {
    const { status, body } = result.error as { status: number; body: unknown };
    return checkoutReply(status, body);
  }
  const location = result.headers.location?.toString();
  return { status: result.status, location, body: result.body.toString() };
}

@Controller()
class Operations {
  constructor(@Inject(IdempotencyService) private readonly service: IdempotencyService) {}

  @Post('inspect')
  inspect(@Body() keys: string[]): Promise<Inspection[]> {
    return Promise.all(
      keys.map(async (key): Promise<Inspection> => {
        const report = await this.service.inspect({ ...ANONYMOUS, key });
        if (!report) return { state: 'absent' };
        const { state, revision, result, steps, waitsFor } = report;
        if (result) return { state, saved: spell(replyFrom(result)) };
        return { state, revision, ...(steps && { steps }), ...(waitsFor && { waitsFor }) };
      }),
    );
  }

  @Post('unknown')
  unknown(@Body() { cursor }: { cursor?: string }): Promise<UnknownPage> {
    return this.service.listUnknown({ cursor });
  }

  @Post('resolve')
  async resolve(@Body() { reply, ...record }: Ruling): Promise<object> {
    await this.service.resolve(
      { ...ANONYMOUS, ...record },
      reply
        ? {
            status: reply.status,
            headers: { location: reply.location! },
            body: JSON.parse(reply.body),
          }
        : { free: true },
    );
    return {};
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
