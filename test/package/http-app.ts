// An app with no optional package. It sends itself one request twice, and prints the replies.
import { Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { IdempotencyModule, Idempotent } from 'nestjs-idempotency-keys';

let runs = 0;

@Controller()
class Payments {
  @Post()
  @Idempotent()
  pay() {
    return ++runs;
  }
}

@Module({ imports: [IdempotencyModule.forRoot()], controllers: [Payments] })
class App {}

async function main() {
  const app = await NestFactory.create(App, new ExpressAdapter(), { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const pay = async () =>
    (await fetch(url, { method: 'POST', headers: { 'idempotency-key': 'k' } })).text();
  // The metadata shows whether the package found @nestjs/swagger, which this app never imports.
  const documented = Reflect.hasMetadata(
    'swagger/apiResponse',
    Reflect.get(Payments.prototype, 'pay'),
  );
  console.log(JSON.stringify({ replies: [await pay(), await pay()], documented }));
  await app.close();
}

void main();
