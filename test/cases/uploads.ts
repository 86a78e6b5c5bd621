import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import multipart from '@fastify/multipart';
import { afterAll, describe, expect, test } from '@jest/globals';
import { BadRequestException, UseGuards, UseInterceptors, UsePipes } from '@nestjs/common';
import * as express from '@nestjs/platform-express';
import * as fastify from '@nestjs/platform-fastify';
import { of } from 'rxjs';
import type { Platform } from '../support/app.js';
import { awaiting, timeoutOn } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import type { OpenShop, ShopSetup } from '../support/shop.js';
import { expectNoLateStart } from './late-start.js';
import { raw, settled } from './outcomes.js';

export function form(boundary: string, content: string, note = 'lunch') {
  const part = (disposition, text) =>
    `--${boundary}\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n${text}\r\n`;
  return {
    body: `${part('name="note"', note)}${part('name="receipt"; filename="a.txt"', content)}--${boundary}--\r\n`,
    headers: { 'content-type': `multipart/form-data; boundary=${boundary}` },
  };
}

export function uploadCases(open: OpenShop, platform: Platform) {
  const dest = mkdtempSync(join(tmpdir(), 'uploads-'));
  afterAll(() => rmSync(dest, { recursive: true }));

  const ways: [string, ShopSetup][] = [];
  // Fastify has upload interceptors from Nest 12 on.
  const { FileInterceptor, FileFieldsInterceptor } = (
    platform === 'express' ? express : fastify
  ) as any;
  for (const side of FileInterceptor ? ['inner', 'outer'] : []) {
    const using = (interceptor) => ({ [side]: [UseInterceptors(interceptor)] });
    ways.push(
      [`an ${side} interceptor, in memory`, using(FileInterceptor('receipt'))],
      [
        `an ${side} interceptor, on disk`,
        using(FileFieldsInterceptor([{ name: 'receipt' }], { dest })),
      ],
    );
  }
  if (platform === 'express') {
    const presetBody = (request, _response, next) => ((request.body ??= {}), next());
    const inner = [UseInterceptors(FileInterceptor('receipt'))];
    ways.push([
      'an interceptor, after middleware has set a body',
      { inner, configure: (app) => app.use(presetBody) },
    ]);
  }
  for (const attachFieldsToBody of platform === 'fastify' ? [true, 'keyValues'] : []) {
    const configure = (app) => app.register(multipart, { attachFieldsToBody });
    ways.push([`attachFieldsToBody: ${attachFieldsToBody}`, { configure }]);
  }

  describe.each(ways)('an upload read by %s', (_name, way) => {
    test('is compared by its fields and bytes, not its boundary', async () => {
      const shop = await open(way);
      expect((await shop.pay(form('one', 'AAAA'))).status).toBe(200);
      expect((await shop.pay(form('one', 'AAAB'))).status).toBe(422);
      expect((await shop.pay(form('one', 'AAAA', 'dinner'))).status).toBe(422);
      expect((await shop.pay(form('two', 'AAAA'))).replayed).toBe(true);
      expect(shop.runs).toBe(1);
    });

    test("a timeout's fallback is not saved, although an inner interceptor waits on", async () => {
      const work = pausedWork();
      const shop = await open({
        ...way,
        outer: [timeoutOn(work.started, () => of('queued')), ...(way.outer ?? [])],
        inner: [...(way.inner ?? []), UseInterceptors(awaiting)],
        handler: work.run,
      });
      expect((await shop.pay(form('one', 'AAAA'))).text).toBe('queued');
      work.end();
      expect((await settled(shop, form('one', 'AAAA'))).code).toBe('RESPONSE_NOT_KEPT');
    });

    test('does not reach its handler after a timeout', () =>
      expectNoLateStart(open, 'outer', way, form('one', 'AAAA')));

    test('is replayed although a pipe would now reject it', async () => {
      const transform = (value) => {
        if (shop.runs > 0) throw new BadRequestException('uploaded before');
        return value;
      };
      const shop = await open({ ...way, outer: [...(way.outer ?? []), UsePipes({ transform })] });
      await shop.pay(form('one', 'AAAA'));
      expect(await shop.pay(form('two', 'AAAA'))).toMatchObject({
        replayed: true,
        json: { charge: 1 },
      });
    });
  });

  test('an upload that nothing has read gets 415, also behind another interceptor', async () => {
    const shop = await open({
      inner: [UseInterceptors({ intercept: (_context, next) => next.handle() })],
      configure: (app) => app.register?.(multipart),
    });
    expect(await shop.pay(form('one', 'AAAA'))).toMatchObject({
      status: 415,
      code: 'PAYLOAD_UNSUPPORTED',
    });
    expect(shop.runs).toBe(0);
  });

  const leaving = (fields: (bytes: Buffer) => object): ShopSetup => {
    const canActivate = async (context) => {
      const [request] = context.getArgs();
      return Object.assign(request, fields(await buffer(raw(request))));
    };
    return { outer: [UseGuards({ canActivate })], configure: (app) => app.register?.(multipart) };
  };

  test('an upload that went to remote storage gets 415', async () => {
    const file = { fieldname: 'receipt', originalname: 'a.txt', location: 'bucket/a' };
    const shop = await open(leaving(() => ({ body: {}, file })));
    expect([(await shop.pay(form('one', 'AAAA'))).status, shop.runs]).toEqual([415, 0]);
  });

  test('a form that was read as bytes is compared by them', async () => {
    const shop = await open(leaving((body) => ({ body })));
    await shop.pay(form('one', 'AAAA'));
    expect([
      await shop.pay(form('one', 'AAAA')),
      await shop.pay(form('one', 'AAAB')),
    ]).toMatchObject([{ replayed: true }, { status: 422 }]);
  });

  test("a field that only looks like a parser's part is compared whole", async () => {
    const shop = await open(
      leaving((bytes) => ({ body: { note: { type: 'field', value: 1, bytes } } })),
    );
    await shop.pay(form('one', 'AAAA'));
    expect((await shop.pay(form('one', 'AAAB'))).status).toBe(422);
  });

  test('several files count by field, whatever the order of the fields', async () => {
    const shop = await open(
      platform === 'express'
        ? { outer: [UseInterceptors(express.AnyFilesInterceptor())] }
        : { configure: (app) => app.register(multipart, { attachFieldsToBody: true }) },
    );
    const pay = (...files: string[]) => {
      const part = ([name, bytes]: string) =>
        `--b\r\nContent-Disposition: form-data; name="${name}"; filename="f"\r\n\r\n${bytes}\r\n`;
      const headers = { 'content-type': 'multipart/form-data; boundary=b' };
      return shop.pay({ headers, body: `${files.map(part).join('')}--b--\r\n` });
    };
    await pay('a1', 'a2', 'b3');
    expect([
      await pay('b3', 'a1', 'a2'),
      await pay('a1', 'a4', 'b3'),
      await pay('a2', 'a1', 'b3'),
    ]).toMatchObject([{ replayed: true }, { status: 422 }, { status: 422 }]);
  });
}
