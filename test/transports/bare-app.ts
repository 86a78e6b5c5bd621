// Run as a process of its own: an HTTP app on which no integration can be resolved.
import { register } from 'node:module';
import { pathToFileURL } from 'node:url';

// The package that the argument names is there, but one of its own dependencies is not.
const hook = `export function resolve(name, context, next) {
  if (name === '${process.argv[2]}') return next('its-dependency', { ...context, parentURL: '${pathToFileURL(`node_modules/${process.argv[2]}/index.js`).href}' });
  if (!/^(@nestjs\\/(graphql|microservices|swagger|apollo|mercurius)|class-transformer|graphql|amqplib|bullmq|@opentelemetry)/.test(name)) return next(name, context);
  throw Object.assign(new Error('Cannot find package ' + name), { code: 'ERR_MODULE_NOT_FOUND' });
}`;
register(`data:text/javascript,${encodeURIComponent(hook)}`);

const { Controller, Module, Post } = await import('@nestjs/common');
const { NestFactory } = await import('@nestjs/core');
const { IdempotencyModule, Idempotent } = await import('nestjs-idempotency-keys');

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

const app = await NestFactory.create(App, { logger: ['error'] });
await app.listen(0, '127.0.0.1');
const url = await app.getUrl();
const pay = async () =>
  (await fetch(url, { method: 'POST', headers: { 'idempotency-key': 'k' } })).text();
const graphql = await import('@nestjs/graphql').then(
  () => 'found',
  () => 'missing',
);
console.log(JSON.stringify({ graphql, replies: [await pay(), await pay()] }));
await app.close();
