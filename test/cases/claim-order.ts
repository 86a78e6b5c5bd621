import { AsyncLocalStorage } from 'node:async_hooks';
import { buffer } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import multipart from '@fastify/multipart';
import { describe, expect, test } from '@jest/globals';
import {
  Controller,
  Get,
  Post,
  Res,
  Scope,
  ServiceUnavailableException,
  UseInterceptors,
  UsePipes,
  Body,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import * as express from '@nestjs/platform-express';
import * as fastify from '@nestjs/platform-fastify';
import { IdempotencyInterceptor, Idempotent } from 'nestjs-idempotency-keys';
import { defaultIfEmpty, lastValueFrom, of, timeout } from 'rxjs';
import { startApp, type AppSetup, type Platform } from '../support/app.js';
import { auditor, before, notingFilter, queueingFallback } from '../support/app-enhancers.js';
import { eventually } from '../support/eventually.js';
import { piping } from '../support/interceptors.js';
import { latch, pausedWork } from '../support/latch.js';
import type { OpenShop } from '../support/shop.js';
import { raw } from './outcomes.js';
import { globally, guarding, listed, PLACEMENTS, RECORD, requestOf } from './placements.js';
import { form } from './uploads.js';

export function claimOrderCases(open: OpenShop, newApp: () => AppSetup, platform: Platform) {
  test('the key is claimed after middleware and guards, and before every interceptor', async () => {
    const steps: string[] = [];
    const note = async (step: string) =>
      steps.push(`${step}: ${(await app.service.inspect(RECORD))?.state ?? 'no record'}`);
    const noting = (step: string) => ({
      intercept: async (_context, next) => (await note(step), next.handle()),
    });
    @Controller()
    @UseInterceptors(noting('class'))
    class Payments {
      @Post('pay')
      @UseInterceptors(noting('above'))
      @Idempotent()
      @UseInterceptors(noting('below'))
      @guarding(() => note('guard'))
      @UsePipes({ transform: (value) => note('pipe').then(() => value) })
      pay(@Body() _order) {
        return note('handler');
      }
    }
    const app = await startApp({
      ...newApp(),
      ...globally(noting('provided')),
      controllers: [Payments],
      configure: (nest) => {
        nest.use((_request, _response, next) => void note('middleware').then(() => next()));
        nest.useGlobalInterceptors(noting('global'));
      },
    });
    await app.send('/pay', { key: 'k1' });
    expect(steps.splice(0)).toEqual([
      'middleware: no record',
      'guard: no record',
      ...['provided', 'global', 'class', 'below', 'above', 'pipe', 'handler'].map(
        (step) => `${step}: in-progress`,
      ),
    ]);
    await app.send('/pay', { key: 'k1' });
    expect(steps).toEqual(['middleware: finished', 'guard: finished']);
  });

  describe.each(PLACEMENTS)('%s', (_name, place) => {
    test('runs once for three equal requests', async () => {
      const audit = auditor();
      const shop = await open(place(audit));
      const answers = [await shop.pay(), await shop.pay(), await shop.pay()];
      expect(answers.map(({ json }) => json.charge)).toEqual([1, 1, 1]);
      expect(audit.rows).toEqual(['entered', { charge: 1 }]);
    });

    test('does not run for a refusal, which passes through exception filters', async () => {
      const [audit, filter, work] = [auditor(), notingFilter(), pausedWork()];
      const shop = await open({
        ...place(audit),
        configure: filter.configure,
        handler: () => work.run().then(() => Promise.reject(new Error('The provider hung up.'))),
      });
      const first = shop.pay();
      await work.started;
      const refusals = [
        await shop.pay({ key: undefined }),
        await shop.pay({ key: '"open' }),
        await shop.pay({ body: { amount: 99 } }),
        await shop.pay(),
      ];
      work.end();
      await first;
      refusals.push(await shop.pay());

      expect(refusals.map(({ code }) => code)).toEqual([
        'KEY_MISSING',
        'KEY_INVALID',
        'PAYLOAD_MISMATCH',
        'IN_PROGRESS',
        'OUTCOME_UNKNOWN',
      ]);
      expect(filter.caught.flatMap(({ code }) => code ?? [])).toEqual(
        refusals.map(({ json }) => json.code),
      );
      expect(audit.rows).toEqual(['entered', 'failed']);
    });

    test.each([
      ['refuses', () => Promise.reject(new ServiceUnavailableException())],
      ['queues the job', () => of({ queued: true })],
    ])('that now %s hides neither a running key nor a finished one', async (_way, divert) => {
      const work = pausedWork();
      let diverted = 0;
      const breaker = {
        intercept: (_context, next) => (shop.runs > 0 ? (diverted++, divert()) : next.handle()),
      };
      const shop = await open({ ...place(breaker), handler: () => work.run().then(() => 'paid') });
      const first = shop.pay();
      await work.started;
      expect((await shop.pay()).code).toBe('IN_PROGRESS');
      work.end();
      await first;
      expect(await shop.pay()).toMatchObject({ replayed: true, text: 'paid' });
      expect(diverted).toBe(0);
    });

    test('that changes the body does not change what a retry must equal', async () => {
      let clock = 0;
      const stamping = before((context) => (requestOf(context).body.receivedAt = ++clock));
      const shop = await open({ ...place(stamping), handler: ({ body }) => body });
      await shop.pay();
      expect(await shop.pay()).toMatchObject({ replayed: true, json: { receivedAt: 1 } });
    });

    test('that signs the caller in fails the call, and the log names the remedy', async () => {
      const signIn = before((context) => {
        const request = requestOf(context);
        request.user = { id: request.query.as };
      });
      const shop = await open(place(signIn));
      const answers = [await shop.pay({}, '/pay?as=ann'), await shop.pay({}, '/pay?as=ann')];
      expect([answers.map(({ status }) => status), shop.runs]).toEqual([[500, 500], 0]);
      expect(shop.logged.join()).toMatch(/guard.*middleware|middleware.*guard/);
      expect(await shop.service.inspect(RECORD)).toBeUndefined();
    });

    test('has its headers replayed, but for those that describe one request', async () => {
      const perRequest = {
        'x-request-id': 'first',
        'x-correlation-id': 'first',
        'x-ratelimit-remaining': '9',
        'ratelimit-remaining': '9',
        'access-control-allow-origin': 'https://first.example',
      };
      const setting = before((context) => {
        const response = context.switchToHttp().getResponse();
        for (const entry of Object.entries({ ...perRequest, 'x-receipt': 'r1' }))
          response.header(...entry);
      });
      const shop = await open(place(setting));
      expect((await shop.pay()).headers).toMatchObject(perRequest);
      const { headers } = await shop.pay();
      expect(headers['x-receipt']).toBe('r1');
      expect(Object.keys(perRequest).filter((name) => name in headers)).toEqual([]);
    });
  });

  test('a request-scoped global interceptor runs once too', async () => {
    const audit = auditor();
    const shop = await open({
      providers: [
        { provide: APP_INTERCEPTOR, scope: Scope.REQUEST, useFactory: () => ({ ...audit }) },
      ],
    });
    await shop.pay();
    expect((await shop.pay()).replayed).toBe(true);
    expect(audit.rows).toEqual(['entered', { charge: 1 }]);
  });

  test("a replay has its own request id from middleware, not an interceptor's old one", async () => {
    let requests = 0;
    const shop = await open({
      ...globally(
        before((context) => context.switchToHttp().getResponse().header('x-request-id', 'old')),
      ),
      configure: (app) =>
        app.use((_request, response, next) => {
          response.setHeader('x-request-id', `r${++requests}`);
          next();
        }),
    });
    await shop.pay();
    expect((await shop.pay()).headers['x-request-id']).toBe('r2');
  });

  test('a timeout interceptor does not cut the wait of a duplicate short', async () => {
    const work = pausedWork();
    const hurrying = {
      intercept: (_context, next) => next.handle().pipe(timeout(shop.runs > 0 ? 1 : 60_000)),
    };
    const shop = await open({ ...globally(hurrying), route: { waitMs: 100 }, handler: work.run });
    const first = shop.pay();
    await work.started;
    expect((await shop.pay()).code).toBe('IN_PROGRESS');
    work.end();
    await first;
  });

  describe('an interceptor that changes what was claimed', () => {
    const signedIn = guarding((request) => (request.user = { id: 1, orgId: 'a' }));
    const changing = (change) => globally(before((context) => change(requestOf(context))));

    test.each<[string, (request: any) => unknown, object?, object?]>([
      ['the user', (request) => (request.user = { id: 2, orgId: 'a' })],
      ["the user's organisation", (request) => (request.user.orgId = 'b')],
      ['the tenant', (request) => (request.tenantId = 'b')],
      ['the key', (request) => (request.headers['idempotency-key'] = 'k2')],
      [
        'what a scope function reads',
        (request) => (request.shop = 'b'),
        { scope: async (context) => requestOf(context).shop ?? 'none' },
      ],
      [
        'what a key function reads',
        (request) => (request.body.id = 'e2'),
        { key: async (context) => requestOf(context).body.id ?? 'none' },
      ],
      [
        'the key of a call that had none',
        (request) => (request.headers['idempotency-key'] = 'k2'),
        { required: false },
        { key: undefined },
      ],
      [
        'the user of a call without a key',
        (request) => (request.user = { id: 2 }),
        { required: false },
        { key: undefined },
      ],
    ])('fails the call before its pipes: %s', async (_name, change, route = {}, sent = {}) => {
      let piped = 0;
      const pipe = UsePipes({ transform: (value) => (piped++, value) });
      const shop = await open({ ...changing(change), route, outer: [signedIn, pipe] });
      expect([(await shop.pay(sent)).status, piped, shop.runs]).toEqual([500, 0, 0]);
      expect(shop.logged.join()).toMatch(/guard.*middleware|middleware.*guard/);
      expect(await listed(shop)).toEqual([]);
    });

    test("may load the rest of the user's profile", async () => {
      const load = (request) => (request.user = { ...request.user, name: 'Ann', roles: ['cook'] });
      const shop = await open({ ...changing(load), outer: [signedIn] });
      expect([await shop.pay(), await shop.pay()]).toMatchObject([
        { status: 200 },
        { replayed: true },
      ]);
    });
  });

  // Fastify has upload interceptors from Nest 12 on.
  const { FileInterceptor } = (platform === 'express' ? express : fastify) as any;
  const ownReader = {
    async intercept(context, next) {
      const request = requestOf(context);
      const bytes = await buffer(raw(request));
      request.body = {};
      request.file = { fieldname: 'receipt', originalname: 'a.txt', buffer: bytes };
      return next.handle();
    },
  };
  const readers: [string, unknown, AppSetup?][] = [
    ["the app's own interceptor", ownReader, { configure: (app) => app.register?.(multipart) }],
  ];
  if (FileInterceptor) readers.push(['FileInterceptor', FileInterceptor('receipt'), {}]);

  describe.each(readers)('an upload that %s reads', (_name, reader: any, setup) => {
    test.each([
      ['replay', form('one', 'AAAA'), { replayed: true, json: { charge: 1 } }],
      ['refusal', form('one', 'AAAB'), { code: 'PAYLOAD_MISMATCH' }],
    ])('has a %s that no interceptor sees or waits for', async (_kind, retry, expected) => {
      const [outerAudit, innerAudit, fallback] = [auditor(), auditor(), queueingFallback()];
      let waiting = 0;
      const counting = {
        async intercept(_context, next) {
          waiting++;
          try {
            return of(await lastValueFrom(next.handle()));
          } finally {
            waiting--;
          }
        },
      };
      const shop = await open({
        ...setup,
        ...globally(outerAudit, fallback, piping(defaultIfEmpty('nothing')), counting),
        inner: [UseInterceptors(reader, innerAudit)],
      });
      await shop.pay(form('one', 'AAAA'));
      expect(await shop.pay(retry)).toMatchObject(expected);
      await eventually(() => expect(waiting).toBe(0), 2000);
      await nextTurn();
      expect(outerAudit.rows.filter((row) => row !== 'entered')).toEqual([{ charge: 1 }]);
      expect(innerAudit.rows).toEqual(['entered', { charge: 1 }]);
      expect([fallback.jobs, shop.runs]).toEqual([[], 1]);
    });
  });

  test.each(['globally', 'on the controller', 'on the method'])(
    'IdempotencyInterceptor does no harm when it is also registered %s',
    async (where) => {
      const again = (here: string) =>
        UseInterceptors(...(where === here ? [IdempotencyInterceptor] : []));
      const audit = auditor();
      let runs = 0;
      @Controller()
      @again('on the controller')
      class Payments {
        @Post('pay') @again('on the method') @UseInterceptors(audit) @Idempotent() pay() {
          return { run: ++runs };
        }
        @Post('plain') plain() {
          return { run: ++runs };
        }
        @Get('read') read(@Res() response) {
          response.send({ run: ++runs });
        }
      }
      const { send } = await startApp({
        ...newApp(),
        controllers: [Payments],
        providers:
          where === 'globally'
            ? [{ provide: APP_INTERCEPTOR, useClass: IdempotencyInterceptor }]
            : [],
      });
      const answers = [
        await send('/pay', { key: 'k1' }),
        await send('/pay', { key: 'k1' }),
        await send('/plain', { key: 'k2' }),
        await send('/plain', { key: 'k2' }),
        await send('/plain'),
        await send('/read', { method: 'GET' }),
      ];
      expect(answers.map(({ json }) => json.run)).toEqual([1, 1, 2, 3, 4, 5]);
      expect(audit.rows).toEqual(['entered', { run: 1 }]);
    },
  );

  describe('in an app with AsyncLocalStorage', () => {
    const storage = new AsyncLocalStorage<string>();
    const configure = (app) =>
      app.use((request, _response, next) => storage.run(request.headers['idempotency-key'], next));

    test('overlapping requests each keep their own context', async () => {
      const seen: unknown[] = [];
      const shop = await open({
        ...globally(before(() => seen.push(storage.getStore()))),
        configure,
        handler: () => ({ context: storage.getStore() }),
      });
      const keys = ['a', 'b', 'c', 'd', 'e'];
      const answers = await Promise.all(keys.map((key) => shop.pay({ key, body: undefined })));
      expect(answers.map(({ json }) => json.context)).toEqual(keys);
      expect(new Set(seen)).toEqual(new Set(keys));
    });

    test("the listeners of a lost lease never see another request's context", async () => {
      const [first, end] = [latch(), latch()];
      const heard: { key: string; context: unknown }[] = [];
      const hear = (key: string) => heard.push({ key, context: storage.getStore() ?? key });
      const shop = await open({
        configure,
        route: { leaseMs: 300, maxRunMs: 1 },
        handler: ({ attempt }) => {
          attempt.signal.addEventListener('abort', () => hear(attempt.key));
          first.open();
          return end.opened;
        },
      });
      shop.service.on('leaseLost', ({ key }) => hear(key));
      const answers = [shop.pay({ key: 'a', body: undefined })];
      await first.opened;
      answers.push(shop.pay({ key: 'b', body: undefined }));
      await eventually(() => expect(heard).toHaveLength(4));
      end.open();
      await Promise.all(answers);
      expect(heard.map(({ context }) => context)).toEqual(heard.map(({ key }) => key));
    });
  });
}
