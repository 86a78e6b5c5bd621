// A consumer with Nest's defaults, and so without shutdown hooks. nats.test.ts sends it SIGTERM.
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, Transport } from '@nestjs/microservices';
import { IdempotencyModule, IdempotencyService, Idempotent } from 'nestjs-idempotency-keys';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { Redis } from 'ioredis';

const { broker, storePort } = JSON.parse(process.argv[2]!);
const say = (line: string) => writeSync(1, `${line}\n`);
process.on('disconnect', () => process.exit(1));

@Controller()
class Billing {
  @EventPattern('paid')
  @Idempotent()
  paid() {
    return sleep(200);
  }
}

const backend = new RedisBackend({ client: new Redis(storePort, '127.0.0.1') });

@Module({
  imports: [IdempotencyModule.forRoot({ backend, shutdownTimeoutMs: 20_000 })],
  controllers: [Billing],
})
class App {}

const app = await NestFactory.createMicroservice(App, {
  transport: Transport.NATS,
  options: { ...broker, queue: 'billing' },
  logger: false,
});
app.useGlobalGuards({ canActivate: () => say('received') > 0 });
for (const type of ['ran', 'dropped'] as const) {
  app.get(IdempotencyService).on(type, () => say(type));
}
await app.listen();
