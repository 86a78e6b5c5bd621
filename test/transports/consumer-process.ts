// One replica of a service that consumes `paid` from RabbitMQ. rabbitmq-4.test.ts kills it at will.
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, ServerRMQ, type RmqContext } from '@nestjs/microservices';
import {
  CurrentAttempt,
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  type Attempt,
} from 'nestjs-idempotency-keys';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import pg from 'pg';

const { broker, storeUrl, providerUrl, schema, endingsFile } = JSON.parse(process.argv[2]!);
const poolFor = (connectionString: string) =>
  new pg.Pool({ connectionString }).on('error', () => undefined);
const provider = poolFor(providerUrl);
const report = (type: string, details = {}) => process.send!({ type, ...details });
process.on('disconnect', () => process.exit(1));

@Controller()
class Billing {
  @EventPattern<string>('paid')
  @Idempotent({ steps: true })
  async paid(@Ctx() context: RmqContext, @CurrentAttempt() { key: id, recovering, step }: Attempt) {
    if (recovering) report('recovering');
    // First, so that only the module keeps an unfinished event in the queue.
    context.getChannelRef().ack(context.getMessage());
    // Nothing in this table would stop a second row.
    const order = `INSERT INTO ${schema}.orders VALUES ($1)`;
    await step('order', async ({ tx }) => (await tx.query(order, [id])).rowCount, {
      transaction: true,
    });
    // A provider that drops repeats of a key.
    const charge = `INSERT INTO ${schema}.charges VALUES ($1, $2) ON CONFLICT DO NOTHING`;
    await step('charge', async ({ key }) => (await provider.query(charge, [id, key])).rowCount, {
      onUnknown: 'rerun',
    });
  }
}

const backend = new PostgresBackend({ pool: poolFor(storeUrl), schema });

@Module({
  imports: [IdempotencyModule.forRoot({ backend, leaseMs: 2000 })],
  controllers: [Billing],
})
class App {}

let unfinished = 0;
const strategy = new ServerRMQ({ ...broker, noAck: false, prefetchCount: 100 });
strategy.setOnProcessingStartHook((_transport, _context, handle) => (unfinished++, handle()));
strategy.setOnProcessingEndHook((_transport, context) => {
  unfinished--;
  // At once, so that the line is there before the acknowledgement has left the process.
  const { data } = JSON.parse((context as RmqContext).getMessage().content);
  appendFileSync(endingsFile, `${data.idempotencyKey}\n`);
});
const app = await NestFactory.createMicroservice(App, { strategy, logger: false });
for (const type of ['dropped', 'storeUnavailable'] as const) {
  app.get(IdempotencyService).on(type, () => report(type));
}
app.enableShutdownHooks();
report('loaded');
await once(process, 'message');
process.on('message', () => report('count', { unfinished }));
await app.listen();
