// One replica of a service that consumes events, on either release of the library.
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern } from '@nestjs/microservices';
import { Redis } from 'ioredis';

const { library, redisUrl, keyPrefix, address, pattern, options } = JSON.parse(process.argv[2]!);
const { IdempotencyModule, IdempotencyService, Idempotent } = await import(`${library}/index.js`);
const { RedisBackend } = await import(`${library}/backends/redis/index.js`);
process.on('disconnect', () => process.exit(1));

@Controller()
class Billing {
  @EventPattern(pattern)
  @Idempotent()
  paid() {}
}

const backend = new RedisBackend({ client: new Redis(redisUrl), keyPrefix });

@Module({ imports: [IdempotencyModule.forRoot({ ...options, backend })], controllers: [Billing] })
class App {}

const app = await NestFactory.createMicroservice(App, { ...address, logger: false });
app.get(IdempotencyService).on('*', ({ type, key }) => process.send!(`${type} ${key}`));
await app.enableShutdownHooks().listen();
// Mosquitto answers in order, so it then has the subscription of the handler too.
await app.unwrap<any>().subscribeAsync?.('nothing');
process.send!('listening');
