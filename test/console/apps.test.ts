import { describe, expect, test } from '@jest/globals';
import { Catch, ClassSerializerInterceptor, Controller, Get, Inject } from '@nestjs/common';
import { Injectable, Module, ValidationPipe, VersioningType } from '@nestjs/common';
import { NestFactory, Reflector } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { MemoryBackend, Resumable, type Attempt } from 'nestjs-idempotency-keys';
import { IdempotencyConsoleModule } from 'nestjs-idempotency-keys/console';
import { map } from 'rxjs';
import { CALL, fail, leaveUnknown } from '../operator/support.js';
import { PLATFORMS, startApp } from '../support/app.js';
import { send } from '../support/client.js';
import { ANYONE, call, freeing, startConsole } from './console-app.js';

const get = (url: string, headers = {}) => send(url, { method: 'GET', headers });

async function stuckIn(service: IdempotencyService) {
  await leaveUnknown(service);
  return (await service.inspect(CALL))!;
}

async function expectToWork(address: string, service: IdempotencyService) {
  const [page, script] = [await get(address), await get(`${address}?asset=script`)];
  expect(page.text).toMatch(/^<!doctype html>/);
  expect(page.headers['content-type']).toBe('text/html; charset=utf-8');
  expect(script.headers['content-type']).toBe('text/javascript; charset=utf-8');
  const freed = await call(address, 'apply', freeing(await stuckIn(service)));
  expect(freed.json).toEqual({ answer: [{ outcome: 'done' }] });
  expect(await service.inspect(CALL)).toBeUndefined();
}

test.each([
  ['no options', undefined],
  ['no guards', { path: 'ops' }],
  ['an empty list', { guards: [] }],
  ['an import that is undefined', { guards: [ANYONE, undefined] }],
  ['a class that is no guard', { guards: [Date] }],
])('the console does not start with %s', (_name, options) => {
  expect(() => IdempotencyConsoleModule.forRoot(options as any)).toThrow('at least one guard');
});

test('the console says what is missing from the imports', async () => {
  await expect(startApp({ imports: [IdempotencyConsoleModule] })).rejects.toThrow('forRoot(');
  await expect(startConsole({ options: false })).rejects.toThrow('needs IdempotencyModule');
});

describe.each(PLATFORMS)('on %s, the console', (platform) => {
  test('has every route behind guards that inject from other modules', async () => {
    @Module({ providers: [{ provide: 'ADMIN', useValue: 'ada' }], exports: ['ADMIN'] })
    class AuthModule {}
    @Injectable()
    class AdminGuard {
      constructor(@Inject('ADMIN') private readonly admin: string) {}
      canActivate(context) {
        return context.switchToHttp().getRequest().headers['x-user'] === this.admin;
      }
    }
    const guarded = { guards: [ANYONE, AdminGuard], imports: [AuthModule] };
    const { url, service } = await startApp({
      platform,
      imports: [IdempotencyConsoleModule.forRoot(guarded)],
    });
    const record = await stuckIn(service);
    for (const address of [`${url}/idempotency`, `${url}/idempotency/`]) {
      for (const query of ['', '?asset=script', '?asset=style']) {
        expect((await get(address + query)).status).toBe(403);
        expect((await get(address + query, { 'x-user': 'ada' })).status).toBe(200);
      }
      expect((await call(address, 'apply', freeing(record))).status).toBe(403);
    }
    expect(await service.inspect(CALL)).toBeDefined();
  });

  test("works among an app's prefix, versions, pipe, envelope, filter and CSP", async () => {
    @Catch()
    class Always200 {
      catch(_error, host) {
        host.switchToHttp().getResponse().status(200).send({ ok: false });
      }
    }
    @Controller('ops')
    class Neighbour {
      @Get(':name')
      get() {
        return 'mine';
      }
    }
    @Module({ controllers: [Neighbour] })
    class NeighbourModule {}
    const { app, url, service, logged } = await startConsole({
      platform,
      imports: [NeighbourModule],
      configure(nest) {
        nest.setGlobalPrefix('api');
        nest.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
        nest.useGlobalPipes(new ValidationPipe({ whitelist: true, forbidNonWhitelisted: true }));
        nest.useGlobalFilters(new Always200());
        nest.useGlobalInterceptors(new ClassSerializerInterceptor(nest.get(Reflector)), {
          intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))),
        });
        nest.use((_request, response, next) => {
          response.setHeader(
            'Content-Security-Policy',
            "default-src 'self'; upgrade-insecure-requests",
          );
          next();
        });
      },
    });
    await expectToWork(`${url}/api/ops`, service);
    await expectToWork(`${url}/api/ops/`, service);
    expect((await get(`${url}/api/v1/ops/users`)).json).toEqual({ data: 'mine' });
    expect((await call(`${url}/api/ops`, 'inspect', { id: 'short' })).status).toBe(400);

    const { headers } = await get(`${url}/api/ops`);
    expect(headers).toMatchObject({ 'cache-control': 'no-store', 'x-frame-options': 'DENY' });
    expect(headers['content-security-policy']).toMatch(
      /^default-src 'none'.*frame-ancestors 'none'/,
    );
    const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
    expect(Object.keys(paths)).toEqual(['/api/v1/ops/{name}']);
    expect(logged.filter((line) => !/Nobody knows|in the console/.test(line))).toEqual([]);
  });

  test('refuses a call from another site, even if the app allows every origin', async () => {
    const { address, url, service } = await startConsole({
      platform,
      configure: (nest) => nest.enableCors({ origin: true, credentials: true }),
    });
    const change = freeing(await stuckIn(service));
    const origin = 'https://other.example';
    for (const headers of [
      { origin },
      { origin: 'null' },
      { origin, 'sec-fetch-site': 'cross-site' },
      { origin, 'sec-fetch-site': 'same-site' },
      { origin, 'x-forwarded-host': 'other.example' },
      { origin, cookie: `idempotency-console-origin=${encodeURIComponent(url)}` },
    ]) {
      expect((await call(address, 'apply', change, headers)).status).toBe(403);
      expect((await call(address, 'stats', {}, headers)).status).toBe(403);
    }
    const asForm = { 'content-type': 'text/plain' };
    expect((await call(address, 'apply', change, asForm)).status).toBe(415);
    expect(await service.inspect(CALL)).toBeDefined();

    for (const headers of [{ origin: url }, { origin, 'sec-fetch-site': 'same-origin' }]) {
      expect((await call(address, 'stats', {}, headers)).json.answer.unknown).toBe(1);
    }
  });
});

test('a change is logged with its id and without its value, and a live owner is left alone', async () => {
  const { address, service, logged } = await startConsole();
  const { id, revision } = await stuckIn(service);
  await call(address, 'apply', { targets: [{ id, revision }], change: { value: 'private' } });

  const live = { scope: 'payout', key: 'live' };
  const begun = await service.begin(live);
  const { json } = await call(address, 'apply', freeing((await service.inspect(live))!));
  expect(json.answer).toEqual([{ outcome: 'refused', reason: expect.stringContaining('running') }]);
  expect(logged.filter((line) => line.includes('console'))).toEqual([
    `A change in the console: {"id":"${id}","action":"resolve","outcome":"done"}`,
  ]);
  if (begun.kind === 'run') await service.release(begun.attempt);
});

test.each([
  ['Express', () => new ExpressAdapter()],
  ['Fastify', () => new FastifyAdapter()],
  [
    'Fastify that ignores a last slash',
    () => new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } }),
  ],
])(
  'on %s, the console needs no body parser and has no routes in conflict',
  async (_name, adapter) => {
    const console = IdempotencyConsoleModule.forRoot({ path: '/ops/', guards: [ANYONE] });
    @Module({ imports: [IdempotencyModule.forRoot(), console] })
    class App {}
    const app = await NestFactory.create(App, adapter(), {
      bodyParser: false,
      logger: false,
      routeConflictPolicy: { duplicate: 'error', shadow: 'error' },
    });
    try {
      await app.listen(0, '127.0.0.1');
      for (const path of ['/ops', '/ops/']) {
        await expectToWork((await app.getUrl()) + path, app.get(IdempotencyService));
      }
      expect((await get(`${await app.getUrl()}/ops/other`)).status).toBe(404);
    } finally {
      await app.close();
    }
  },
);

test('the console promises no resumption of a method that this app lacks', async () => {
  class Checkout {
    @Resumable('checkout')
    place(attempt: Attempt) {
      return attempt.step('charge', fail);
    }
  }
  const options = { backend: new MemoryBackend(), recoveryIntervalMs: 3_600_000 };
  const checkout = new Checkout();
  const providers = [{ provide: Checkout, useValue: checkout }];
  const { service } = await startApp({ options, providers });
  await service.run({ ...CALL, steps: true }, (it) => checkout.place(it)).catch(() => undefined);
  const { id, revision } = (await service.inspect(CALL))!;
  const { address } = await startConsole({ options });
  const { json } = await call(address, 'preview', {
    targets: [{ id, revision }],
    change: 'resume',
  });
  expect(json.answer).toEqual([{ obstacle: expect.stringContaining('No provider of this app') }]);
});
