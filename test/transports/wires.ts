import { randomUUID } from 'node:crypto';
import { afterEach } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, type ModuleMetadata, type Type } from '@nestjs/common';
import { Args, GraphQLModule, Mutation, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import {
  ClientProxyFactory,
  MessagePattern,
  Payload,
  RpcException,
  Transport,
  type ClientProxy,
} from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { GraphQLError } from 'graphql';
import {
  IdempotencyModule,
  IdempotencyService,
  type IdempotencyEvent,
  type IdempotencyModuleOptions,
} from 'nestjs-idempotency-keys';
import { lastValueFrom } from 'rxjs';
import { startApp, type AppSetup } from '../support/app.js';
import { freePort } from '../support/programs.js';

export interface Setup extends ModuleMetadata {
  options?: IdempotencyModuleOptions;
}

export interface Reply {
  value?: any;
  error?: any;
  /** A refusal's code, without its prefix. */
  code?: string;
}

/** One way to reach a handler named `pay`, which takes `{ amount, user, idempotencyKey }`. */
export interface Wire {
  kind: 'graphql' | 'message';
  /** That of the handler's records, unless it is `pay`. */
  operation?: string;
  Handlers(): ClassDecorator;
  Pay(): MethodDecorator;
  Input(...pipes: any[]): ParameterDecorator;
  /** How many arguments a handler without parameter decorators gets, if not as its kind says. */
  plainArguments?: number;
  /** The error with which a handler says no. */
  decline: (details?: object) => Error;
  start(
    handlers: Type,
    setup?: Setup,
  ): Promise<{ service: IdempotencyService; pay: (input: object) => Promise<Reply> }>;
}

export const DRIVERS = ['Apollo', 'Mercurius'] as const;

export async function startGraphql(
  driver: (typeof DRIVERS)[number],
  schema: object,
  setup: AppSetup,
) {
  const options =
    driver === 'Apollo'
      ? { driver: ApolloDriver, includeStacktraceInErrorResponses: false }
      : { driver: MercuriusDriver };
  const app = await startApp({
    ...setup,
    platform: driver === 'Apollo' ? 'express' : 'fastify',
    imports: [GraphQLModule.forRoot({ ...options, ...schema } as any)],
  });
  return {
    ...app,
    ask: async (query: string, key?: string, headers = {}) =>
      (await app.send('/graphql', { key, headers, body: { query } })).json,
  };
}

const typeDefs = `
  type Receipt { id: Int, amount: Int, secret: String, at: String, data: Receipt }
  type Query { ping: Int }
  type Mutation { pay(amount: Int, user: String, idempotencyKey: String): Receipt }`;

export function graphqlWire(driver: (typeof DRIVERS)[number]): Wire {
  return {
    kind: 'graphql',
    Handlers: () => Resolver(),
    Pay: () => Mutation('pay'),
    Input: (...pipes) => Args(...pipes),
    decline: (details) =>
      new GraphQLError('Declined', { extensions: { code: 'DECLINED', ...details } }),
    async start(handlers, { providers = [], ...setup } = {}) {
      const { service, ask } = await startGraphql(
        driver,
        { typeDefs },
        { ...setup, providers: [handlers, ...providers] },
      );
      return {
        service,
        async pay(input) {
          const args = Object.entries(input).map(([name, v]) => `${name}: ${JSON.stringify(v)}`);
          const { data, errors } = await ask(
            `mutation { pay(${args.join()}) { id amount secret at data { id secret } } }`,
          );
          if (!errors) return { value: withoutNulls(data.pay) };
          const [error] = errors;
          return { error, code: error.extensions?.code?.replace('IDEMPOTENCY_', '') };
        },
      };
    },
  };
}

function withoutNulls(value: unknown) {
  return JSON.parse(JSON.stringify(value, (_, member) => member ?? undefined) ?? 'null');
}

const ignore = () => undefined;
const running: { close(): unknown }[] = [];

afterEach(async () => {
  for (const part of running.splice(0).reverse()) await part.close();
});

/** Closes the part after the test, once what was started later has been closed. */
export function closeLater(part: { close(): unknown }) {
  running.push(part);
}

export async function tcp() {
  return { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } };
}

export function rabbit(url: string, queue: string = randomUUID()) {
  return { transport: Transport.RMQ, options: { urls: [url], queue } };
}

export interface Address {
  transport: Transport;
  options: object;
  /** What a client needs otherwise than the server. */
  clientOptions?: object;
  /** Called before the client connects. */
  prepare?: (client: any) => void;
  /** Resolves when the broker has the subscriptions of this app, and will lose no message. */
  subscribed?: (app: any) => Promise<unknown>;
}

/** A real microservice, which is closed after the test. */
export async function startServer(
  address: Address,
  { options, ...metadata }: Setup,
  serverOptions = {},
) {
  const errors: string[] = [];
  const logger = { log: ignore, warn: ignore, error: (line) => errors.push(String(line)) };
  const module = await Test.createTestingModule({
    ...metadata,
    imports: [IdempotencyModule.forRoot(options)],
  })
    .setLogger(logger)
    .compile();
  const app = module.createNestMicroservice({
    transport: address.transport,
    options: { ...address.options, ...serverOptions },
  } as any);
  await app.listen();
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  closeLater({ close });
  await address.subscribed?.(app);
  const service = app.get(IdempotencyService);
  const events: string[] = [];
  const dropped: IdempotencyEvent[] = [];
  service.on('*', ({ type }) => events.push(type));
  service.on('dropped', (event) => dropped.push(event));
  return { app, close, service, events, dropped, errors };
}

/** A real microservice and a client of it, which are closed after the test. */
export async function startMicroservice(address: Address, setup: Setup, serverOptions = {}) {
  const server = await startServer(address, setup, serverOptions);
  const client: ClientProxy = ClientProxyFactory.create({
    transport: address.transport,
    options: { ...address.options, ...address.clientOptions },
  } as any);
  closeLater(client);
  address.prepare?.(client);
  await client.connect();
  return {
    ...server,
    client,
    ask: (pattern: unknown, message: unknown): Promise<Reply> =>
      lastValueFrom(client.send(pattern, message), { defaultValue: undefined }).then(
        (value) => ({ value }),
        (error) => ({ error, code: error.code?.replace('IDEMPOTENCY_', '') }),
      ),
  };
}

export function messageWire(address: () => Address | Promise<Address>): Wire {
  let closeEarlier: (() => unknown) | undefined;
  return {
    kind: 'message',
    Handlers: () => Controller(),
    Pay: () => MessagePattern('pay'),
    Input: (...pipes) => Payload(...pipes),
    decline: (details) => new RpcException({ message: 'Declined', code: 'DECLINED', ...details }),
    async start(handlers, setup) {
      // On some brokers, an earlier app of the test would answer too.
      await closeEarlier?.();
      const { service, ask, close } = await startMicroservice(await address(), {
        ...setup,
        controllers: [handlers],
      });
      closeEarlier = close;
      return { service, pay: (input) => ask('pay', input) };
    },
  };
}
