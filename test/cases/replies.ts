import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { PassThrough, Readable } from 'node:stream';
import zlib, { brotliDecompressSync, gunzipSync, inflateSync } from 'node:zlib';
import compress from '@fastify/compress';
import { expect, test } from '@jest/globals';
import {
  Catch,
  ClassSerializerInterceptor,
  ConflictException,
  Header,
  HttpCode,
  Redirect,
  Res,
  StreamableFile,
  UseInterceptors,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { Exclude } from 'class-transformer';
import compression from 'compression';
import { delay, map, of, tap } from 'rxjs';
import type { Platform } from '../support/app.js';
import type { Answer } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { piping } from '../support/interceptors.js';
import type { OpenShop, Shop, ShopSetup } from '../support/shop.js';
import { raw, settled } from './outcomes.js';

class Card {
  last4 = '4242';
  @Exclude() pan = '4000000000004242';
}

const BINARY = Buffer.from([0, 255, 10, 128, 13]);
const savedBy = async (shop: Shop) =>
  (await shop.service.inspect({ kind: 'http', scope: '', key: 'k1' }))!.result as any;

function comparable({ status, headers, bytes }: Answer) {
  const transmission = ['date', 'content-length', 'transfer-encoding', 'idempotent-replayed'];
  return {
    status,
    bytes,
    headers: Object.entries(headers)
      .filter(([name]) => !transmission.includes(name))
      .sort(([a], [b]) => a.localeCompare(b)),
  };
}

async function expectReplay(shop: Shop) {
  const [first, retry] = [await shop.pay(), await shop.pay()];
  expect(comparable(retry)).toEqual(comparable(first));
  expect([first.replayed, retry.replayed, shop.runs]).toEqual([false, true, 1]);
  return first;
}

@Catch(RangeError)
class EndQuietly {
  catch(_error, host) {
    raw(host.getArgs()[1]).end();
  }
}

export const compressing = (platform: Platform) => (app) =>
  platform === 'express' ? app.use(compression()) : app.register(compress);

export function replyCases(open: OpenShop, platform: Platform) {
  test.each<[string, ShopSetup]>([
    ['global', { providers: [{ provide: APP_INTERCEPTOR, useClass: ClassSerializerInterceptor }] }],
    ['outer', { outer: [UseInterceptors(ClassSerializerInterceptor)] }],
    ['inner', { inner: [UseInterceptors(ClassSerializerInterceptor)] }],
  ])(
    'a field that a %s serializer hides is in neither reply nor the record',
    async (_name, setup) => {
      const shop = await open({ ...setup, handler: () => new Card() });
      expect((await expectReplay(shop)).json).toEqual({ last4: '4242' });
      expect((await savedBy(shop)).body.toString()).toBe('{"last4":"4242"}');
    },
  );

  const envelope = (app) =>
    app.useGlobalInterceptors(piping(map((data) => ({ data, at: randomUUID() }))));
  const stampErrors = (app) =>
    app.useGlobalFilters({
      catch: (error, host) =>
        host.switchToHttp().getResponse().status(error.getStatus()).send({ at: randomUUID() }),
    });
  const passthrough = Res({ passthrough: true });

  test.each<[string, ShopSetup, Record<string, unknown>]>([
    ['an envelope with a timestamp', { configure: envelope }, { json: { data: { charge: 1 } } }],
    [
      'a filter with a timestamp',
      { configure: stampErrors, handler: () => Promise.reject(new ConflictException()) },
      { status: 409, json: { at: expect.any(String) } },
    ],
    [
      'an outer interceptor that reads into the value',
      { outer: [UseInterceptors(piping(map((value) => ({ id: value.charge }))))] },
      { json: { id: 1 } },
    ],
    [
      'a status and a header set at run time',
      {
        response: passthrough,
        handler: ({ response }) => (
          response.status(202).header('X-Charge', randomUUID()),
          { queued: true }
        ),
      },
      { status: 202, headers: { 'x-charge': expect.any(String) } },
    ],
    [
      'a header with two values',
      {
        response: passthrough,
        handler: ({ response }) => void response.header('Link', ['<a>', '<b>']),
      },
      { headers: { link: '<a>, <b>' } },
    ],
    [
      'a header that the handler removed',
      {
        outer: [Header('X-Default', 'yes')],
        response: passthrough,
        handler: ({ response }) => void response.removeHeader('X-Default'),
      },
      { headers: expect.not.objectContaining({ 'x-default': 'yes' }) },
    ],
    ['@HttpCode(204)', { inner: [HttpCode(204)] }, { status: 204, text: '' }],
    [
      '@Redirect()',
      { outer: [Redirect('/default', 303)], handler: ({ run }) => ({ url: `/orders/${run}` }) },
      { status: 303, headers: { location: '/orders/1' } },
    ],
    [
      '@Header()',
      { inner: [Header('Location', '/orders/1')] },
      { headers: { location: '/orders/1' } },
    ],
    [
      '@Res()',
      { response: Res(), handler: ({ response }) => response.status(201).send({ sent: true }) },
      { status: 201, json: { sent: true } },
    ],
    [
      '@Res() from a callback',
      {
        response: Res(),
        handler: ({ response }) => void setTimeout(() => response.status(201).send('late'), 20),
      },
      { status: 201, text: 'late' },
    ],
    [
      '@Res() by a handler that waits for its reply to leave',
      {
        response: Res(),
        handler: ({ response }) =>
          new Promise((sent) => raw(response).writeHead(201).end('gone', sent)),
      },
      { status: 201, text: 'gone' },
    ],
    [
      '@Res() by a handler that throws afterwards',
      {
        response: Res(),
        handler: ({ response }) => {
          response.send('paid');
          throw new Error('the receipt failed');
        },
      },
      { status: 200, text: 'paid' },
    ],
    [
      'raw writes',
      {
        response: Res(),
        handler: async ({ response }) => {
          response.hijack?.();
          raw(response).writeHead(201, 'Made', ['X-Raw', 'a', 'X-Raw', 'b']).flushHeaders();
          const reused = Buffer.from('é1');
          await new Promise((written) => raw(response).write(reused, written));
          raw(response).write(reused.fill('x'));
          raw(response).end('21', 'hex');
        },
      },
      { status: 201, text: 'é1xxx!', headers: { 'x-raw': 'a, b' } },
    ],
    [
      'chunks that middleware asks for',
      {
        configure: (app) =>
          app.use(
            (_request, response, next) => (
              response.setHeader('Transfer-Encoding', 'chunked'),
              next()
            ),
          ),
        response: Res(),
        handler: ({ response }) => void raw(response).end('paid'),
      },
      { text: 'paid' },
    ],
    [
      'a stream piped by hand',
      {
        response: Res(),
        handler: ({ response }) => void Readable.from(['a', 'b']).pipe(raw(response)),
      },
      { text: 'ab' },
    ],
    [
      'a StreamableFile of a stream',
      { handler: () => new StreamableFile(Readable.from([BINARY, BINARY]), { type: 'image/png' }) },
      { bytes: Buffer.concat([BINARY, BINARY]), headers: { 'content-type': 'image/png' } },
    ],
    ['a StreamableFile of bytes', { handler: () => new StreamableFile(BINARY) }, { bytes: BINARY }],
    [
      'a Buffer',
      { handler: () => BINARY },
      platform === 'express' ? { json: BINARY.toJSON() } : { bytes: BINARY },
    ],
    [
      'an object that can also be iterated, as the lists of some SDKs',
      {
        handler: () => ({
          page: 1,
          async *[Symbol.asyncIterator]() {
            yield 'item';
          },
        }),
      },
      // Nest 12 streams it, and Nest 11 sends it as JSON.
      { text: expect.stringMatching(/item|page/) },
    ],
    ['a string', { handler: () => 'payé\n' }, { text: 'payé\n' }],
    ['nothing', { handler: () => undefined }, { status: 200, text: '' }],
    ['an Observable', { handler: () => of({ n: 1 }, { n: 2 }).pipe(delay(1)) }, { json: { n: 2 } }],
  ])(
    'the retry gets the same status, headers and bytes with %s',
    async (_name, setup, expected) => {
      expect(await expectReplay(await open(setup))).toMatchObject(expected);
    },
  );

  test.each([
    ['gzip', gunzipSync],
    ['deflate', inflateSync],
    ['br', brotliDecompressSync],
  ])(
    'behind compression with %s, each retry gets a body that it can read',
    async (name, decode) => {
      const order = { items: 'noodles '.repeat(1000) };
      const shop = await open({ configure: compressing(platform), handler: () => order });
      const accepting = { headers: { 'accept-encoding': name } };
      const first = await shop.pay(accepting);
      expect(JSON.parse(decode(first.bytes).toString())).toEqual(order);
      expect(await shop.pay()).toMatchObject({ replayed: true, json: order });
      expect(
        (await shop.pay({ headers: { 'accept-encoding': `${name};q=0, identity` } })).json,
      ).toEqual(order);
      expect(await shop.pay(accepting)).toMatchObject({ replayed: true, bytes: first.bytes });
      expect(shop.runs).toBe(1);
    },
  );

  test("a replay carries the retry's own CORS and request-id headers, once", async () => {
    const shop = await open({
      configure: (app) => {
        app.enableCors({ origin: true });
        app.use((request, response, next) => {
          response.setHeader('X-Edge', request.headers['x-id']);
          response.setHeader('X-Hops', ['edge', request.headers['x-id']]);
          response.setHeader('X-Request-Id', request.headers['x-id']);
          next();
        });
      },
    });
    await shop.pay({ headers: { origin: 'https://a.example', 'x-id': '1' } });
    expect(await shop.pay({ headers: { origin: 'https://b.example', 'x-id': '2' } })).toMatchObject(
      {
        replayed: true,
        headers: {
          'access-control-allow-origin': 'https://b.example',
          'access-control-expose-headers': 'Idempotent-Replayed',
          'x-edge': '2',
          'x-hops': 'edge, 2',
          'x-request-id': '2',
          vary: 'Origin',
        },
      },
    );
  });

  test.each([
    ['request-id', undefined],
    ['access-control-expose-headers', undefined],
    ['x-ratelimit-remaining', undefined],
    ['x-processor-request-id', '1'],
    ['request-id-of-charge', '1'],
  ])('a %s that an interceptor set is %s in a replay', async (name, from) => {
    let requests = 0;
    const stamping = {
      intercept: (context, next) =>
        next.handle().pipe(tap(() => context.getArgs()[1].header(name, String(++requests)))),
    };
    const shop = await open({ outer: [UseInterceptors(stamping)] });
    await shop.pay();
    expect((await shop.pay()).headers[name]).toBe(from);
  });

  test('a replay has the type of its body, whatever middleware picks for the retry', async () => {
    const negotiate = (request, response, next) => (
      response.setHeader('Content-Type', request.headers.accept),
      next()
    );
    const shop = await open({
      configure: (app) => app.use(negotiate),
      response: Res(),
      handler: ({ response }) => void raw(response).end('a,b'),
    });
    await shop.pay({ headers: { accept: 'text/csv' } });
    const retry = await shop.pay({ headers: { accept: 'text/html' } });
    expect(retry.headers['content-type']).toBe('text/csv');
  });

  test('a reply that announced a trailer is replayed without', async () => {
    const handler = ({ response }) => {
      raw(response).writeHead(200, { Trailer: 'X-Sum' }).write('paid');
      raw(response).end();
    };
    const shop = await open({ response: Res(), handler });
    expect([await shop.pay(), await shop.pay()]).toMatchObject([
      { text: 'paid' },
      { text: 'paid', replayed: true },
    ]);
  });

  test('a Zstandard reply is decoded for a retry that does not accept it, if Node can', async () => {
    const frame = Buffer.from('28b52ffd200421000070616964', 'hex');
    const handler = ({ response }) =>
      void raw(response).writeHead(200, { 'Content-Encoding': 'zstd' }).end(frame);
    const shop = await open({ response: Res(), handler });
    await shop.pay({ headers: { 'accept-encoding': 'zstd' } });
    expect((await shop.pay()).bytes).toEqual(
      'zstdDecompress' in zlib ? Buffer.from('paid') : frame,
    );
  });

  test('a cookie is sent the first time and never stored', async () => {
    const shop = await open({
      response: passthrough,
      handler: ({ response }) => void response.header('Set-Cookie', 'session=secret'),
    });
    expect((await shop.pay()).headers['set-cookie']).toEqual(['session=secret']);
    expect((await shop.pay()).headers).not.toHaveProperty('set-cookie');
    expect(JSON.stringify(await savedBy(shop))).not.toContain('secret');
  });

  test.each<[string, (text: string) => unknown]>([
    ['value', (text) => text],
    ['file', (text) => new StreamableFile(Readable.from(text.match(/.{1,300}/g)!))],
  ])('a %s past maxResponseBytes is delivered whole but not kept', async (_name, wrap) => {
    const handler = ({ body }) => wrap('x'.repeat(body.size));
    const shop = await open({ handler, route: { maxResponseBytes: 1000 } });
    for (const size of [1001, 100_000]) {
      const pay = () => shop.pay({ key: `k${size}`, body: { size } });
      expect((await pay()).text).toHaveLength(size);
      await eventually(async () =>
        expect(await pay()).toMatchObject({ status: 410, code: 'RESPONSE_NOT_KEPT' }),
      );
    }
    await shop.pay({ body: { size: 1000 } });
    expect((await shop.pay({ body: { size: 1000 } })).replayed).toBe(true);
    expect(shop.runs).toBe(3);
  });

  test('a file past maxResponseBytes starts to leave before its end', async () => {
    const source = new PassThrough();
    source.write('x'.repeat(1001));
    const handler = () => new StreamableFile(source);
    const shop = await open({ handler, route: { maxResponseBytes: 1000 } });
    const connected = once(shop.app.getHttpServer(), 'connection');
    const first = shop.pay();
    const [socket] = await connected;
    await eventually(() => expect(socket.bytesWritten).toBeGreaterThan(1000));
    source.end('y');
    expect((await first).text).toHaveLength(1002);
  });

  test('a file that cannot be opened is not saved as an empty one', async () => {
    const shop = await open({
      handler: () => new StreamableFile(createReadStream('no-such-receipt')),
    });
    const statuses = [(await shop.pay()).status, (await settled(shop)).status];
    expect([Math.min(...statuses) >= 400, shop.runs]).toEqual([true, 1]);
  });

  async function* breaking() {
    yield 'half';
    throw new Error('disk gone');
  }

  test.each<[string, ShopSetup, string]>([
    [
      'a file that breaks',
      { handler: () => new StreamableFile(Readable.from(breaking())) },
      'RESPONSE_NOT_KEPT',
    ],
    [
      'a body shorter than its Content-Length',
      {
        response: Res(),
        handler: ({ response }) =>
          void raw(response).writeHead(200, { 'Content-Length': 9 }).end('half'),
      },
      'RESPONSE_NOT_KEPT',
    ],
    [
      'an end that comes before that of its source',
      {
        response: Res(),
        handler: ({ response }) => {
          new PassThrough().pipe(raw(response));
          raw(response).end('half');
        },
      },
      'RESPONSE_NOT_KEPT',
    ],
    [
      'a source that is closed before its end',
      {
        response: Res(),
        handler: ({ response }) => {
          const source = new PassThrough();
          source.pipe(raw(response));
          source.destroy();
          // Once it is no longer held, the reply stays open as any other would.
          source.on('close', () => raw(response).socket.destroy());
        },
      },
      'RESPONSE_NOT_KEPT',
    ],
    [
      'a filter that ends it after an error',
      {
        response: Res(),
        configure: (app) => app.useGlobalFilters(new EndQuietly()),
        handler: ({ response }) => {
          response.hijack?.();
          raw(response).write('half');
          throw new RangeError('query failed');
        },
      },
      'OUTCOME_UNKNOWN',
    ],
    [
      'a handler that throws after its first write',
      {
        response: Res(),
        handler: ({ response }) => {
          response.hijack?.();
          raw(response).write('half');
          throw new Error('query failed');
        },
      },
      'OUTCOME_UNKNOWN',
    ],
  ])('a reply cut short by %s is never replayed', async (_name, setup, code) => {
    const shop = await open(setup);
    const first = await shop.pay().catch(() => ({ code: 'the connection was cut' }));
    // That would tell the client that nothing happened.
    expect(first.code).not.toBe('STORE_UNAVAILABLE');
    await eventually(async () => expect((await shop.pay()).code).toBe(code));
    expect(shop.runs).toBe(1);
  });
}
