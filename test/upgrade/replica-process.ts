// One replica of a payments API, on either release of the library. `loadReplica` runs it.
import { EventEmitter, once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { ApolloDriver } from '@nestjs/apollo';
import {
  Body,
  Controller,
  Header,
  HttpException,
  Inject,
  Module,
  Param,
  Post,
  UseInterceptors,
  Version,
  VersioningType,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { GraphQLModule, Mutation, Resolver } from '@nestjs/graphql';
import { MessagePattern, Transport } from '@nestjs/microservices';
import { FileInterceptor } from '@nestjs/platform-express';
import { Redis } from 'ioredis';
import pg from 'pg';
import { runsIn } from './ledger.js';

const { release, library, store, ledger, options, messagePort } = JSON.parse(process.argv[2]!);
const { CurrentAttempt, IdempotencyModule, IdempotencyService, Idempotent } = await import(
  `${library}/index.js`
);
const MAX_RESPONSE_BYTES = 5000;
const orders = new EventEmitter();
process.on('message', (order: string) => orders.emit(order));
process.on('disconnect', () => process.exit(1));

/** A key says how its runs end: `fail+hang:x` fails, then hangs, and succeeds from then on. */
async function pay({ key, recovering, deriveKey }) {
  const ending = key.split(':')[0].split('+')[runsIn(ledger, key).length];
  const finished = ending === 'hang' && once(orders, `finish ${key}`);
  const run = { key, release, recovering, derived: deriveKey('charge') };
  appendFileSync(ledger, `${JSON.stringify(run)}\n`);
  await finished;
  if (ending === 'dawdle') await sleep(20);
  if (ending === 'decline') throw new HttpException({ reason: 'declined' }, 402);
  if (ending === 'fail') throw new Error('The provider did not answer.');
  const note = ending === 'overflow' ? 'x'.repeat(MAX_RESPONSE_BYTES) : 'café';
  return { receipt: run.derived, release, note };
}

@Controller()
class Payments {
  constructor(@Inject(IdempotencyService) private readonly idempotency) {}

  @Post('pay')
  @Header('location', '/payments/7')
  @Idempotent()
  pay(@CurrentAttempt() attempt) {
    return pay(attempt);
  }

  @Post('rerun')
  @Idempotent({ onUnknown: 'rerun' })
  rerun(@CurrentAttempt() attempt) {
    return pay(attempt);
  }

  @Post('scoped')
  @Idempotent({ scope: (context) => context.switchToHttp().getRequest().workspace })
  scoped(@CurrentAttempt() attempt) {
    return pay(attempt);
  }

  @Post('versioned')
  @Version('2')
  @Idempotent()
  versioned(@CurrentAttempt() attempt) {
    return pay(attempt);
  }

  @Post('upload')
  @UseInterceptors(FileInterceptor('invoice'))
  @Idempotent()
  upload(@CurrentAttempt() attempt) {
    return pay(attempt);
  }

  @Post('transaction')
  @Idempotent({ transaction: store.driver === 'pg' })
  async transaction(@CurrentAttempt() attempt) {
    await attempt.tx.query(`INSERT INTO ${store.space}.payments VALUES ($1)`, [attempt.key]);
    return pay(attempt);
  }

  @MessagePattern('pay')
  @Idempotent()
  message(@CurrentAttempt() attempt) {
    return pay(attempt);
  }

  @Post('service')
  async service(@Body() call) {
    const work = async (attempt) => ({ ...(await pay(attempt)), at: new Date(0), total: 45n });
    return { value: inspect(await this.idempotency.run({ scope: 'pay', ...call }, work)) };
  }

  @Post('operator/:method')
  async operate(@Param('method') method: string, @Body() args: unknown[]) {
    const answer = await this.idempotency[method](...args);
    const shown = (record) => ({ ...record, derived: record.deriveKey('charge') });
    return answer?.records?.map(shown) ?? (answer ? shown(answer) : {});
  }
}

@Resolver()
class PaymentsResolver {
  @Mutation('pay')
  @Idempotent()
  pay(@CurrentAttempt() attempt) {
    return pay(attempt);
  }
}

async function openBackend({ driver, url, space }) {
  if (driver === 'pg') {
    const { PostgresBackend } = await import(`${library}/backends/postgres/index.js`);
    return new PostgresBackend({ pool: new pg.Pool({ connectionString: url }), schema: space });
  }
  const { RedisBackend } = await import(`${library}/backends/redis/index.js`);
  return new RedisBackend({ client: new Redis(url), keyPrefix: `${space}:` });
}

const typeDefs = `
  type Payment { receipt: String, release: String, note: String }
  type Query { ready: Boolean }
  type Mutation { pay(amount: Int): Payment }`;

process.send!('loaded');
await once(orders, 'start');

@Module({
  imports: [
    IdempotencyModule.forRoot({
      ...options,
      backend: await openBackend(store),
      maxResponseBytes: MAX_RESPONSE_BYTES,
    }),
    GraphQLModule.forRoot({
      driver: ApolloDriver,
      typeDefs,
      includeStacktraceInErrorResponses: false,
    }),
  ],
  controllers: [Payments],
  providers: [PaymentsResolver],
})
class App {}

const app = await NestFactory.create(App, { logger: false, abortOnError: false });
// Stands in for authentication: the header holds what it would put on the request.
app.use((request, _response, next) => {
  Object.assign(request, JSON.parse(request.headers['x-signed-in'] ?? '{}'));
  next();
});
app.enableVersioning({ type: VersioningType.HEADER, header: 'x-version' });
app.connectMicroservice({
  transport: Transport.TCP,
  options: { host: '127.0.0.1', port: messagePort },
});
await app.listen(0, '127.0.0.1');
await app.startAllMicroservices();
process.send!(await app.getUrl());
