// However a handler writes its reply, the first caller and the retry get what an unguarded route sends.
import { once } from 'node:events';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { Controller, Post, Res } from '@nestjs/common';
import { Idempotent } from 'nestjs-idempotency-keys';
import { PLATFORMS, startApp } from '../support/app.js';
import type { Answer } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { startShop } from '../support/shop.js';

const onTheWire = ({ status, bytes, headers }: Answer) => {
  const perTransmission = /^(date|content-length|transfer-encoding|idempotent-replayed)$/;
  return [
    status,
    bytes,
    Object.fromEntries(Object.entries(headers).filter(([name]) => !perTransmission.test(name))),
  ];
};

const presetHeaders = (app) =>
  app.use((_request, response, next) => {
    response.setHeader('x-hops', ['edge']).setHeader('x-old', 'middleware');
    next();
  });

const BY_HAND: [string, (raw, seen: unknown[]) => unknown][] = [
  ['text in pieces', (raw) => (raw.write('pa'), raw.write('y', 'utf8'), raw.end('é'))],
  ['encoded text', (raw) => (raw.write('cGF5', 'base64'), raw.end('ff00', 'hex'))],
  ['a part of an array', (raw) => raw.end(new Uint8Array([1, 2, 3, 4]).subarray(1, 3))],
  ['bytes after text', (raw) => (raw.write('a'), raw.end(Buffer.from([255])))],
  [
    'callbacks',
    async (raw, seen) => {
      await new Promise((done) => raw.write('a', done));
      await new Promise((done) => raw.write('b', 'utf8', done));
      raw.end(() => seen.push('finished'));
    },
  ],
  [
    'a second end',
    (raw) => (raw.on('error', () => undefined).end('one'), raw.write('two'), raw.end('three')),
  ],
  ['a late status', (raw) => (raw.write('a'), (raw.statusCode = 202), raw.end())],
  [
    'a look at its state',
    (raw, seen) => {
      seen.push(raw.headersSent);
      raw.write('a');
      seen.push(raw.headersSent, raw.writableEnded);
      raw.end();
      seen.push(raw.writableEnded);
    },
  ],
  ['a head with a message', (raw) => raw.writeHead(202, 'Queued', { 'X-Queue': '7' }).end('a')],
  ['a head as a list', (raw) => raw.writeHead(202, ['X-Old', 'route', 'X-Queue', '7']).end('a')],
  ['a header with more values', (raw) => raw.appendHeader('x-hops', 'route').end('a')],
  ['a removed header', (raw) => (raw.removeHeader('x-old'), raw.end('a'))],
  ['chunks that it announces', (raw) => raw.setHeader('transfer-encoding', 'chunked').end('a')],
  [
    'a body that is not as encoded as it says',
    (raw) => raw.setHeader('content-encoding', 'gzip').end('plain'),
  ],
  ['a 204 with a length', (raw) => raw.writeHead(204, { 'content-length': 9 }).end()],
  ['a 304 with a length', (raw) => raw.writeHead(304, { 'content-length': 9 }).end()],
  ['a stream that is piped', (raw) => Readable.from(['a', 'b']).pipe(raw)],
  [
    'two streams and an ending',
    async (raw) => {
      for (const text of ['a', 'b']) {
        const source = Readable.from([text]);
        source.pipe(raw, { end: false });
        await once(source, 'close');
      }
      raw.end('c');
    },
  ],
  [
    'a stream that has ended',
    async (raw) => {
      const source = Readable.from([]).resume();
      await once(source, 'close');
      source.pipe(raw);
    },
  ],
];

async function* rows() {
  yield 'a';
  yield Buffer.from('b');
}

describe.each(PLATFORMS)('on %s', (platform) => {
  test.each(BY_HAND)('a reply with %s', async (_name, write) => {
    const [bare, guarded]: unknown[][] = [[], []];
    const answer = (response, seen) => (
      response.hijack?.(),
      void write(response.raw ?? response, seen)
    );
    @Controller()
    class Replies {
      @Post('bare') bare(@Res() response) {
        answer(response, bare);
      }
      @Post('guarded') @Idempotent() guarded(@Res() response) {
        answer(response, guarded);
      }
    }
    const { send } = await startApp({ platform, controllers: [Replies], configure: presetHeaders });
    const expected = onTheWire(await send('/bare'));
    const [first, retry] = [
      await send('/guarded', { key: 'k' }),
      await send('/guarded', { key: 'k' }),
    ];
    expect([onTheWire(first), onTheWire(retry), retry.replayed]).toEqual([
      expected,
      expected,
      true,
    ]);
    await eventually(() => expect(guarded).toEqual(bare));
  });

  test('a returned generator', async () => {
    @Controller()
    class Replies {
      @Post('bare') bare() {
        return rows();
      }
      @Post('guarded') @Idempotent() guarded() {
        return rows();
      }
    }
    const { send } = await startApp({ platform, controllers: [Replies] });
    const expected = onTheWire(await send('/bare'));
    for (const _call of ['first', 'retry']) {
      expect(onTheWire(await send('/guarded', { key: 'k' }))).toEqual(expected);
    }
  });

  test.each([
    ['GZIP', true],
    ['br , gzip ;q=0.5', true],
    ['gzip; q=0', false],
    ['gzip;q=0.00 , br', false],
  ])('a compressed reply, for a retry that accepts %s', async (accepted, stays) => {
    const packed = gzipSync('paid');
    const shop = await startShop({
      platform,
      response: Res(),
      handler: ({ response }) => void response.header('content-encoding', 'gzip').send(packed),
    });
    await shop.pay();
    const { bytes } = await shop.pay({ headers: { 'accept-encoding': accepted } });
    expect(bytes).toEqual(stays ? packed : Buffer.from('paid'));
  });

  test('a HEAD request keeps its reply, which has a length and no body', async () => {
    const shop = await startShop({ platform, handler: () => 'paid' });
    const head = () => shop.pay({ method: 'HEAD', body: undefined });
    expect([await head(), await head()]).toMatchObject([
      { status: 200 },
      { status: 200, replayed: true },
    ]);
  });
});
