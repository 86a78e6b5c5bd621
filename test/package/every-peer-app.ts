// An app that uses every peer. It calls each way in twice with one key, and prints what it got.
import { randomUUID } from 'node:crypto';
import { ApolloDriver } from '@nestjs/apollo';
import {
  ClassSerializerInterceptor,
  Controller,
  Module,
  Post,
  UseInterceptors,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Field, GraphQLModule, Mutation, ObjectType, Query, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Exclude } from 'class-transformer';
import Redis from 'ioredis';
import { IdempotencyModule, IdempotencyService, Idempotent } from 'nestjs-idempotency-keys';
import { PostgresBackend } from 'nestjs-idempotency-keys/postgres';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import pg from 'pg';
import { createClient } from 'redis';
import { lastValueFrom } from 'rxjs';

const [driver, storeUrl, port] = process.argv.slice(2) as [keyof typeof BACKENDS, string, string];
const key = randomUUID();
let runs = 0;

const BACKENDS = {
  memory: () => undefined,
  ioredis: () => new RedisBackend({ client: new Redis(storeUrl) }),
  redis: async () => new RedisBackend({ client: await createClient({ url: storeUrl }).connect() }),
  pg: () => new PostgresBackend({ pool: new pg.Pool({ connectionString: storeUrl }) }),
};

@ObjectType()
class Receipt {
  @Field() run: number = ++runs;
  @Exclude() secret = 'hunter2';
}

@Controller()
@UseInterceptors(ClassSerializerInterceptor)
class Payments {
  constructor(private readonly idempotency: IdempotencyService) {}

  @Post('route')
  @Idempotent({ transaction: driver === 'pg' })
  route() {
    return new Receipt();
  }

  @Post('service')
  service() {
    return this.idempotency.run({ scope: 'pay', key }, () => new Receipt());
  }

  @MessagePattern('pay')
  @Idempotent()
  message() {
    return new Receipt();
  }
}

@Resolver()
class PaymentsResolver {
  @Query(() => Number)
  runs() {
    return runs;
  }

  @Mutation(() => Receipt)
  @Idempotent()
  pay() {
    return new Receipt();
  }
}

@Module({
  imports: [
    IdempotencyModule.forRootAsync({
      useFactory: async () => ({ backend: await BACKENDS[driver]() }),
    }),
    GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true, playground: false }),
  ],
  controllers: [Payments],
  providers: [PaymentsResolver],
})
class App {}

async function main() {
  const app = await NestFactory.create(App, { logger: ['error'] });
  const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
  const tcp = {
    transport: Transport.TCP,
    options: { host: '127.0.0.1', port: Number(port) },
  } as const;
  app.connectMicroservice(tcp);
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');

  const url = await app.getUrl();
  const headers = { 'idempotency-key': key, 'content-type': 'application/json' };
  const post = async (path: string, body = {}) =>
    (await fetch(url + path, { method: 'POST', headers, body: JSON.stringify(body) })).json();
  const client = ClientProxyFactory.create(tcp);
  const twice = async (call: () => Promise<unknown>) => [await call(), await call()];
  const { parameters, responses } = paths['/route'].post!;
  const report = {
    route: await twice(() => post('/route')),
    service: await twice(() => post('/service')),
    message: await twice(() => lastValueFrom(client.send('pay', { idempotencyKey: key }))),
    mutation: await twice(() => post('/graphql', { query: 'mutation { pay { run } }' })),
    runs,
    parameters,
    statuses: Object.keys(responses),
  };
  client.close();
  await app.close();
  // The backend's client is still open.
  process.stdout.write(JSON.stringify(report), () => process.exit());
}

void main();
