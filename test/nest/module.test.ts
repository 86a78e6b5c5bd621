import cluster from 'node:cluster';
import { afterEach, expect, jest, test } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  MemoryBackend,
} from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';

async function boot(...imports) {
  const lines: string[] = [];
  const log = (line, context) => context === 'Idempotency' && lines.push(line);
  const module = await Test.createTestingModule({ imports })
    .setLogger({ log, warn: log, error: log })
    .compile();
  return { lines, module: await module.init() };
}

afterEach(() => void (process.env.NODE_ENV = 'test'));

test('forRoot(ttlMs) gives every module the service, with that TTL', async () => {
  @Injectable()
  class Mailer {
    constructor(readonly idempotency: IdempotencyService) {}
  }
  @Module({ providers: [Mailer] })
  class MailModule {}

  const { module, lines } = await boot(IdempotencyModule.forRoot(50), MailModule);
  const run = (value) => module.get(Mailer).idempotency.run({ scope: 'mail', key: 1 }, () => value);
  await run('first');
  await eventually(async () => expect(await run('second')).toBe('second'));
  expect(lines).toEqual([expect.stringContaining('in memory')]);
});

test('forRootAsync takes its options from other providers', async () => {
  const backend = new MemoryBackend();
  @Module({ providers: [{ provide: 'BACKEND', useValue: backend }], exports: ['BACKEND'] })
  class StoreModule {}

  const { module, lines } = await boot(
    IdempotencyModule.forRootAsync({
      imports: [StoreModule],
      inject: ['BACKEND'],
      useFactory: async (injected) => ({ backend: injected, ttlMs: undefined }),
    }),
  );
  await module.get(IdempotencyService).run({ scope: 'mail', key: 1 }, () => 1);
  expect([backend.size, lines]).toEqual([1, []]);
});

test.each([0, -1, Number.NaN, '60000', 1.5, Infinity])(
  'a ttlMs of %p fails the start-up',
  async (ttlMs: any) => {
    const named = /ttlMs must be a whole number of milliseconds/;
    await expect(boot(IdempotencyModule.forRoot(ttlMs))).rejects.toThrow(named);
    await expect(boot(IdempotencyModule.forRoot({ ttlMs }))).rejects.toThrow(named);
    expect(() => Idempotent({ ttlMs })).toThrow(named);
  },
);

test.each<[any, RegExp]>([
  [{ ttl: 5 }, /no option 'ttl'. Its options are ttlMs/],
  [{ transaction: true }, /no option 'transaction'/],
  [{ leaseMs: 2 ** 31 }, /leaseMs must be/],
  [{ onUnknown: 'retry' }, /onUnknown must be one of 'refuse', 'rerun'/],
  [{ required: 'false' }, /required must be true or false/],
  [{ header: 'Idempotency Key' }, /header must be a header name/],
  [{ scope: 'user' }, /scope must be a function/],
  [{ backend: { password: 'hunter2' } }, /backend must be a backend, [^]*pool }\)\.$/],
  [{ encryptionKeys: ['hunter2'] }, /encryptionKeys must be [^]*32\)\.$/],
  [{ encryptionKeys: [] }, /encryptionKeys must be/],
  [null, /takes an object of options/],
])('the module names what is wrong with %j', async (options, message) => {
  await expect(boot(IdempotencyModule.forRoot(options))).rejects.toThrow(message);
});

test('an async factory that is missing or returns nothing is an error', async () => {
  expect(() => IdempotencyModule.forRootAsync({} as any)).toThrow(/useFactory must be a function/);
  const forgetful = IdempotencyModule.forRootAsync({ useFactory: (() => undefined) as any });
  await expect(boot(forgetful)).rejects.toThrow(/takes an object of options/);
});

test('a route names its wrong option as soon as it is declared', () => {
  expect(() => Idempotent({ backend: new MemoryBackend() } as any)).toThrow(/no option 'backend'/);
  expect(() => Idempotent({ transaction: { isolation: 3 as any } })).toThrow(/transaction must be/);
});

test.each(['', 'development', 'dev', ' Test ', 'local'])(
  'NODE_ENV %p needs no backend',
  async (name) => {
    process.env.NODE_ENV = name;
    await expect(boot(IdempotencyModule.forRoot(1000))).resolves.toBeDefined();
  },
);

test('a cluster worker needs a backend, whatever NODE_ENV is', async () => {
  const worker = jest.replaceProperty(cluster, 'isWorker', true);
  const booted = boot(IdempotencyModule.forRoot(1000)).finally(() => worker.restore());
  await expect(booted).rejects.toThrow('cluster worker');
});

test.each(['production', 'prod', 'staging'])(
  '%s needs its backend named, and the error shows how',
  async (name) => {
    process.env.NODE_ENV = name;
    await expect(boot(IdempotencyModule.forRoot(1000))).rejects.toThrow(
      /new RedisBackend[^]*new PostgresBackend[^]*new SqliteBackend.*single machine[^]*new MemoryBackend/,
    );
    await boot(IdempotencyModule.forRoot({ backend: new MemoryBackend() }));
  },
);

test('a second forRoot() fails the start-up', async () => {
  @Module({ imports: [IdempotencyModule.forRoot(1000)] })
  class Feature {}
  await expect(boot(IdempotencyModule.forRoot(), Feature)).rejects.toThrow(
    'imported more than once',
  );
});
