import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:http2';
import { text } from 'node:stream/consumers';
import { describe, expect, jest, test } from '@jest/globals';
import { Controller, Next, Post, Render, Res, UseInterceptors } from '@nestjs/common';
import { FileInterceptor } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import {
  CurrentAttempt,
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  type Attempt,
} from 'nestjs-idempotency-keys';
import { repeat } from 'rxjs';
import { form } from '../cases/uploads.js';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { piping } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import { startShop } from '../support/shop.js';

describe('on Fastify', () => {
  async function boot(options, handler?) {
    let runs = 0;
    @Controller()
    class Orders {
      @Post() @Idempotent() pay(@Res({ passthrough: true }) reply) {
        return handler?.(reply) ?? `charge ${++runs} ${'.'.repeat(100_000)}`;
      }
    }
    const module = await Test.createTestingModule({
      imports: [IdempotencyModule.forRoot()],
      controllers: [Orders],
    }).compile();
    return module.createNestApplication(new FastifyAdapter(options)).init() as Promise<any>;
  }

  test('inject() gets replays', async () => {
    const app = await boot({});
    const pay = () =>
      app.inject({
        method: 'POST',
        url: '/',
        payload: { n: 1 },
        headers: { 'idempotency-key': 'k' },
      });
    const [first, retry] = [await pay(), await pay()];
    await app.close();
    expect([
      retry.body.slice(0, 8),
      retry.body === first.body,
      retry.headers['idempotent-replayed'],
    ]).toEqual(['charge 1', true, 'true']);
  });

  test('a request is answered under fake timers', async () => {
    const app = await boot({});
    const url = await app.listen(0, '127.0.0.1').then(() => app.getUrl());
    jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] });
    try {
      const sent = request(url, { method: 'POST', headers: { 'idempotency-key': 'k' } }).end();
      const [reply] = await once(sent, 'response');
      expect((await text(reply)).slice(0, 8)).toBe('charge 1');
    } finally {
      jest.useRealTimers();
      await app.close();
    }
  });

  test('HTTP/2 gets replays', async () => {
    const app = await boot({ http2: true });
    await app.listen(0, '127.0.0.1');
    const session = connect(await app.getUrl());
    const pay = async () =>
      (
        await session
          .request({ ':method': 'POST', 'idempotency-key': 'k' }, { endStream: true })
          .toArray()
      ).join('');
    const [first, retry] = [await pay(), await pay()];
    session.close();
    await app.close();
    expect([retry.slice(0, 8), retry.length, retry === first]).toEqual(['charge 1', 100_009, true]);
  });

  test('an HTTP/2 reply that ends early for a client who has gone is not saved as whole', async () => {
    const work = pausedWork();
    const app = await boot({ http2: true }, async (reply) => {
      reply.hijack();
      await Promise.all([work.run(), once(reply.raw, 'close')]);
      reply.raw.write('half');
      reply.raw.end();
    });
    await app.listen(0, '127.0.0.1');
    const session = connect(await app.getUrl());
    session
      .request({ ':method': 'POST', 'idempotency-key': 'k' }, { endStream: true })
      .on('error', () => undefined);
    await work.started;
    session.destroy();
    work.end();
    const inspect = () =>
      app.get(IdempotencyService).inspect({ kind: 'http', scope: '', key: 'k' });
    await eventually(async () => expect((await inspect()).state).not.toBe('in-progress'));
    const { state } = await inspect();
    await app.close();
    expect(state).toBe('not-kept');
  });
});

describe('on Express', () => {
  test('next() leads on to another guarded handler, under the same key', async () => {
    const keys: string[] = [];
    @Controller()
    @Idempotent()
    class Orders {
      @Post() async legacy(@Next() next) {
        next();
        await new Promise(setImmediate);
      }
      @Post() current(@CurrentAttempt() attempt: Attempt) {
        return { charge: keys.push(attempt.key) };
      }
    }
    const { send } = await startApp({ controllers: [Orders] });
    expect([await send('/', { key: 'k' }), await send('/', { key: 'k' }), keys]).toMatchObject([
      { json: { charge: 1 }, replayed: false },
      { json: { charge: 1 }, replayed: true },
      ['k'],
    ]);
  });

  test('a handler that next() led to is not run again by an interceptor', async () => {
    let runs = 0;
    @Controller()
    @Idempotent()
    class Orders {
      @Post() legacy(@Next() next) {
        next();
      }
      @Post() @UseInterceptors(piping(repeat(2))) current() {
        return { charge: ++runs };
      }
    }
    const { send } = await startApp({ controllers: [Orders] });
    expect([await send('/', { key: 'k' }), await send('/', { key: 'k' }), runs]).toMatchObject([
      { status: 500 },
      { code: 'OUTCOME_UNKNOWN' },
      1,
    ]);
  });

  test('an upload that next() leads on to its first key is replayed', async () => {
    const work = pausedWork();
    @Controller()
    class Orders {
      @Post()
      @UseInterceptors(FileInterceptor('receipt'))
      @Idempotent({ header: 'x-legacy-key', required: false })
      async legacy(@Next() next) {
        next();
        await work.started;
        setImmediate(work.end);
      }
      @Post() @Idempotent() current() {
        return work.run().then(() => 'paid');
      }
    }
    const { send } = await startApp({ controllers: [Orders] });
    const upload = { key: 'k', ...form('edge', 'AAAA') };
    expect([await send('/', upload), await send('/', upload)]).toMatchObject([
      { text: 'paid', replayed: false },
      { text: 'paid', replayed: true },
    ]);
  });

  test('a replay does not render its template again', async () => {
    @Controller()
    class Orders {
      @Post() @Render('receipt') @Idempotent() pay() {
        return { charge: { id: 1 } };
      }
    }
    class View {
      path = 'receipt';
      render = (data, done) => done(null, `<p>${data.charge.id}</p>`);
    }
    const { send, logged } = await startApp({
      controllers: [Orders],
      configure: (app) => app.set('view', View),
    });
    await send('/', { key: 'k' });
    expect([await send('/', { key: 'k' }), logged]).toMatchObject([
      { text: '<p>1</p>', replayed: true },
      [],
    ]);
  });
});

test('a reply that a handler sends through request.res as its last step is replayed', async () => {
  const shop = await startShop({
    platform: 'express',
    handler: ({ request, run }) => void request.res.status(201).json({ charge: run }),
  });
  await shop.pay();
  expect(await shop.pay()).toMatchObject({ status: 201, json: { charge: 1 }, replayed: true });
});
