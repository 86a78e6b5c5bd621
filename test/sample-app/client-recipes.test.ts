import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Controller, HttpException, Post, Req } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { build } from 'esbuild';
import { CurrentAttempt, Idempotent, type Attempt } from 'nestjs-idempotency-keys';
import '../support/nest-for-commonjs.js';
import { startApp } from '../support/app.js';
import { send } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';

const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
const page = await readFile('docs/clients.md', 'utf8');
const recipe = (title) =>
  new RegExp(`^### ${title}$.*?^\`\`\`ts\n(.*?)^\`\`\``, 'ms').exec(page)![1]!;
const ORDER = { dish: 'ramen' };

/** A real app, throttled by the hour, whose handler is `work`, and what it saw of the client. */
async function startShop(work: (run: number, request, attempt: Attempt) => unknown) {
  const seen = { runs: 0, requests: [] as { key: string; at: number }[] };

  @Controller()
  class Shop {
    @Post('orders')
    @Idempotent()
    async pay(@Req() request, @CurrentAttempt() attempt: Attempt) {
      const run = ++seen.runs;
      await work(run, request, attempt);
      return { run, ...request.body };
    }
  }

  const { url } = await startApp({
    imports: [ThrottlerModule.forRoot([{ ttl: 3_600_000, limit: 100 }])],
    providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
    controllers: [Shop],
    configure: (app) =>
      app.use(({ headers }, _, next) => {
        seen.requests.push({ key: headers['idempotency-key'], at: performance.now() });
        next();
      }),
  });
  return { url: `${url}/orders`, seen, keys: () => seen.requests.map(({ key }) => key) };
}

describe.each([
  ['ky', (response) => response.json()],
  ['axios', (response) => response.data],
])('the %s recipe', (title, bodyOf) => {
  let folder: string;
  let pay: (url: string, order?: object) => Promise<unknown>;

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), 'idempotency-recipe-'));
    const outfile = join(folder, 'recipe.cjs');
    const stdin = { contents: recipe(title), loader: 'ts', resolveDir: '.' } as const;
    await build({ stdin, outfile, bundle: true, platform: 'node' });
    const { postOnce } = createRequire(import.meta.url)(outfile);
    pay = async (url, order = ORDER) => bodyOf(await postOnce(url, 'k1', order));
  });

  afterAll(() => rm(folder, { recursive: true, force: true }));

  it('waits out the Retry-After of a 409, and gives both taps one reply', async () => {
    const work = pausedWork();
    const { url, seen } = await startShop(work.run);
    const first = pay(url);
    await work.started;
    const second = pay(url);
    await eventually(() => expect(seen.requests.length).toBeGreaterThan(2));
    work.end();

    expect([await first, await second]).toEqual(Array(2).fill({ run: 1, ...ORDER }));
    // The client's own first delay is at most 300 ms, and a busy machine only makes it longer.
    expect(seen.requests[2]!.at - seen.requests[1]!.at).toBeGreaterThan(950);
    expect(seen.runs).toBe(1);
  });

  it('retries under the same key when the connection drops after the work', async () => {
    const { url, seen, keys } = await startShop((_, request) => request.socket.destroy());
    expect(await pay(url)).toEqual({ run: 1, ...ORDER });
    expect(keys()).toEqual(['k1', 'k1']);
    expect(seen.runs).toBe(1);
  });

  it.each([500, 503])(
    "retries a harmless %d without waiting for the throttler's window",
    async (status) => {
      const { url, keys } = await startShop((run, _, attempt) => {
        attempt.allowRetry();
        if (run === 1) throw new HttpException('Busy', status);
      });
      expect(await pay(url)).toEqual({ run: 2, ...ORDER });
      expect(keys()).toEqual(['k1', 'k1']);
    },
  );

  it.each([
    ['a declined card at once', 402, 1],
    ["the app's own 409 as soon as it is replayed", 409, 2],
  ])('gives up on %s', async (_, status, requests) => {
    const { url, seen } = await startShop(() => Promise.reject(new HttpException('No', status)));
    await expect(pay(url)).rejects.toMatchObject({ response: { status } });
    expect([seen.requests.length, seen.runs]).toEqual([requests, 1]);
  });

  it('stops at a caller mismatch, and sends no other key', async () => {
    const { url, seen, keys } = await startShop(() => undefined);
    await send(url, { key: 'k1', body: ORDER, headers: { cookie: 'guest=g1' } });
    const { response }: any = await pay(url).catch((refusal) => refusal);
    expect((await bodyOf(response)).code).toBe('IDEMPOTENCY_CALLER_MISMATCH');
    expect([keys(), seen.runs]).toEqual([['k1', 'k1'], 1]);
  });

  it('does not retry another payload under the same key', async () => {
    const { url, seen } = await startShop(() => undefined);
    await pay(url);
    await expect(pay(url, { dish: 'tea' })).rejects.toMatchObject({ response: { status: 422 } });
    expect([seen.requests.length, seen.runs]).toEqual([2, 1]);
  });
});
