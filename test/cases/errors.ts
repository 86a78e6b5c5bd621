import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import {
  BadRequestException,
  Res,
  ServiceUnavailableException,
  UnauthorizedException,
  UseGuards,
  UseInterceptors,
  UsePipes,
  ValidationPipe,
} from '@nestjs/common';
import { IsPositive } from 'class-validator';
import { retry } from 'rxjs';
import { eventually } from '../support/eventually.js';
import { piping } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import type { Call, OpenShop, ShopSetup } from '../support/shop.js';
import { declined, failing, settled } from './outcomes.js';

class Order {
  @IsPositive() amount!: number;
}

export function errorCases(open: OpenShop) {
  test('a 402 is the result, and is replayed', async () => {
    const shop = await open({ handler: failing(declined()) });
    expect([await shop.pay(), await shop.pay()]).toMatchObject([
      { status: 402, replayed: false },
      { status: 402, replayed: true, json: { reason: 'card declined' } },
    ]);
    expect(shop.runs).toBe(1);
  });

  test.each<[string, ShopSetup]>([
    ['an Error', { handler: failing(new Error('socket hang up')) }],
    ['a thrown 503', { handler: failing(new ServiceUnavailableException()) }],
    [
      'a 500 sent by hand',
      { response: Res(), handler: ({ response }) => void response.status(500).send('no') },
    ],
    ['a result that cannot be serialized', { handler: () => ({ amount: 45n }) }],
    [
      'a failure that follows a success, whatever the handler allowed',
      { handler: ({ attempt }) => (attempt.allowRetry(), { amount: 45n }) },
    ],
    [
      'an allowRetry that throws',
      { handler: failing(null), route: { allowRetry: (error: any) => error.safe } },
    ],
    [
      'an async allowRetry',
      { handler: failing(new Error()), route: { allowRetry: (async () => false) as any } },
    ],
  ])('%s leaves the outcome unknown, for the operator to find', async (_name, setup) => {
    const shop = await open(setup);
    expect((await shop.pay()).status).toBeGreaterThanOrEqual(500);
    expect(await settled(shop)).toMatchObject({
      status: 409,
      code: 'OUTCOME_UNKNOWN',
      headers: { 'retry-after': '10' },
    });
    const { records } = await shop.service.listUnknown();
    expect(records).toMatchObject([{ kind: 'http', scope: '', key: 'k1', route: 'POST /pay' }]);
    expect(shop.runs).toBe(1);
  });

  test('a request that a guard or a pipe rejected may be corrected under its key', async () => {
    const shop = await open({
      outer: [
        UseGuards({ canActivate: (context) => !context.getArgs()[0].headers['x-banned'] }),
        UsePipes(new ValidationPipe({ expectedType: Order })),
      ],
    });
    expect((await shop.pay({ headers: { 'x-banned': '1' } })).status).toBe(403);
    expect((await shop.pay({ body: { amount: -1 } })).status).toBe(400);
    expect([await shop.pay(), await shop.pay()]).toMatchObject([
      { status: 200 },
      { replayed: true },
    ]);
    expect(shop.runs).toBe(1);
  });

  const firstFails = (fail: (call: Call) => unknown) => (call: Call) => {
    if (call.run === 1) return fail(call);
    return call.response?.status(200).send('paid') ?? 'paid';
  };
  const allowedFailure = firstFails(({ attempt: { allowRetry } }) => {
    allowRetry();
    throw new ServiceUnavailableException();
  });

  test.each<[string, ShopSetup]>([
    ['attempt.allowRetry()', { handler: allowedFailure }],
    [
      'the allowRetry option',
      {
        handler: firstFails(failing('refused')),
        route: { allowRetry: (error) => error === 'refused' },
      },
    ],
    [
      'attempt.allowRetry() and an error sent by hand',
      {
        response: Res(),
        handler: firstFails(
          ({ attempt, response }) => void (attempt.allowRetry(), response.status(429).send()),
        ),
      },
    ],
  ])('after %s the retry runs', async (_name, setup) => {
    const shop = await open(setup);
    expect((await shop.pay()).status).toBeGreaterThan(400);
    expect([await settled(shop), await shop.pay()]).toMatchObject([
      { text: 'paid', replayed: false },
      { text: 'paid', replayed: true },
    ]);
    expect(shop.runs).toBe(2);
  });

  test.each([
    ['another payload', { key: 'order-1', payload: 2 }],
    ['no key', { key: undefined }],
  ])(
    "a nested call's refusal of %s does not tell the client to start anew",
    async (_name, call) => {
      const handler = ({ service }) => service.run({ scope: 'receipt', ...call }, () => 'sent');
      const shop = await open({ handler });
      await shop.service.run({ scope: 'receipt', key: 'order-1', payload: 1 }, () => 'sent');
      expect([await shop.pay(), await shop.pay()]).toMatchObject([
        { code: 'OUTCOME_UNKNOWN', headers: { 'retry-after': '10' } },
        { code: 'OUTCOME_UNKNOWN', replayed: false },
      ]);
      expect(shop.logged[0]).toMatch(/Nobody knows.*"reason":"Th.* key/);
      expect(shop.runs).toBe(1);

      const harmless = await open({ handler, route: { allowRetry: () => true } });
      await harmless.service.run({ scope: 'receipt', key: 'order-1', payload: 1 }, () => 'sent');
      expect((await harmless.pay()).code).toMatch(/PAYLOAD_MISMATCH|KEY_MISSING/);
    },
  );

  test('allowRetry() does not free the key of work that succeeded', async () => {
    const shop = await open({ handler: ({ attempt }) => attempt.allowRetry() });
    await shop.pay();
    expect((await shop.pay()).replayed).toBe(true);
  });

  test.each(['inner', 'outer'])(
    'an %s retry() runs the handler again only if allowed',
    async (side) => {
      const retrying = { [side]: [UseInterceptors(piping(retry(2)))] };
      const unsafe = await open({ ...retrying, handler: failing(new Error()) });
      expect([(await unsafe.pay()).status, unsafe.runs]).toEqual([500, 1]);

      const safe = await open({ ...retrying, handler: allowedFailure });
      expect([(await safe.pay()).text, (await safe.pay()).replayed, safe.runs]).toEqual([
        'paid',
        true,
        2,
      ]);
    },
  );

  test.each([0, 20_000])('200 equal requests at once run once (waitMs: %i)', async (waitMs) => {
    const shop = await open({
      route: { waitMs },
      handler: ({ run }) => sleep(100, { charge: run }),
    });
    const answers = await Promise.all(Array.from({ length: 200 }, () => shop.pay()));
    const kinds = new Set(answers.map((answer) => answer.code ?? answer.text));
    if (waitMs === 0) kinds.delete('IN_PROGRESS');
    expect([...kinds]).toEqual(['{"charge":1}']);
    expect(shop.runs).toBe(1);
  });

  test('a duplicate that has waited waitMs in vain gets 409', async () => {
    const work = pausedWork();
    const shop = await open({ route: { waitMs: 60 }, handler: work.run });
    const first = shop.pay();
    await work.started;
    expect((await shop.pay()).code).toBe('IN_PROGRESS');
    work.end();
    await first;
  });

  test('a retry is replayed although a pipe would now reject it', async () => {
    const transform = (value) =>
      shop.runs > 0 ? Promise.reject(new BadRequestException('exists')) : value;
    const shop = await open({ outer: [UsePipes({ transform })] });
    await shop.pay();
    expect((await shop.pay()).replayed).toBe(true);
  });

  test('a pipe that clones every value causes no second run', async () => {
    const shop = await open({
      configure: (app) =>
        app.useGlobalPipes({ transform: (value) => JSON.parse(JSON.stringify(value)) }),
      handler: ({ attempt }) => attempt.deriveKey('charge'),
    });
    const first = await shop.pay();
    expect([first.text.length, (await shop.pay()).text, shop.runs]).toEqual([36, first.text, 1]);
  });

  test('work that outlasts its TTL stays in progress, and is then replayed until a new TTL ends', async () => {
    const work = pausedWork();
    const shop = await open({
      route: { ttlMs: 1000 },
      handler: ({ run }) => work.run().then(() => ({ run })),
    });
    const first = shop.pay();
    await work.started;
    for (const end = performance.now() + 1300; performance.now() < end; await sleep(50)) {
      expect((await shop.pay()).code).toBe('IN_PROGRESS');
    }
    work.end();
    await first;
    expect(await shop.pay()).toMatchObject({ replayed: true, json: { run: 1 } });
    await eventually(async () => expect((await shop.pay()).json).toEqual({ run: 2 }));
  });

  test('a webhook is keyed by its event id, after its signature is checked', async () => {
    const canActivate = (context) => {
      if (context.getArgs()[0].headers.signature !== 'good') throw new UnauthorizedException();
      return true;
    };
    const shop = await open({
      route: { key: (context) => context.switchToHttp().getRequest().body.id, payload: () => null },
      outer: [UseGuards({ canActivate })],
    });
    const deliver = (signature, body) => shop.pay({ key: undefined, body, headers: { signature } });
    expect([
      await deliver('forged', { id: 'evt_1', delivery: 1 }),
      await deliver('good', { id: 'evt_1', delivery: 1 }),
      await deliver('good', { id: 'evt_1', delivery: 2 }),
      await deliver('good', { delivery: 3 }),
      await deliver('good', { id: { $ne: 1 } }),
    ]).toMatchObject([
      { status: 401 },
      { status: 200, replayed: false },
      { replayed: true },
      { code: 'KEY_MISSING' },
      { code: 'KEY_INVALID' },
    ]);
    expect(shop.runs).toBe(1);
  });

  test("refusals pass through the app's filters", async () => {
    const filter = {
      catch: (error, host) =>
        host.getArgs()[1].status(error.getStatus()).send({ mine: error.code }),
    };
    const shop = await open({ configure: (app) => app.useGlobalFilters(filter) });
    await shop.pay();
    expect((await shop.pay({ body: {} })).json).toEqual({ mine: 'IDEMPOTENCY_PAYLOAD_MISMATCH' });
  });

  test('allowRetry() holds for the run that called it, and not for the next', async () => {
    const shop = await open({
      outer: [UseInterceptors(piping(retry(3)))],
      handler: ({ run, attempt }) => (
        run === 1 && attempt.allowRetry(),
        Promise.reject(new Error())
      ),
    });
    expect([(await shop.pay()).status, (await shop.pay()).code, shop.runs]).toEqual([
      500,
      'OUTCOME_UNKNOWN',
      2,
    ]);
  });

  test.each([
    [200, false, 1],
    [400, false, 2],
    [400, true, 2],
  ])(
    'after allowRetry(), a %i set by hand (passthrough: %s) makes %i runs',
    async (status, passthrough, runs) => {
      const shop = await open({
        response: Res({ passthrough }),
        handler: async ({ response, attempt }) => {
          attempt.allowRetry();
          response.status(status);
          if (!passthrough) response.send('answer');
        },
      });
      await shop.pay();
      await settled(shop);
      expect(shop.runs).toBe(runs);
    },
  );

  test.each([false, true])(
    'a reply is saved while its handler goes on (passthrough: %s)',
    async (passthrough) => {
      const work = pausedWork();
      const shop = await open({
        response: Res({ passthrough }),
        handler: ({ response }) => (response.send('paid'), work.run()),
      });
      await shop.pay();
      expect(await shop.pay()).toMatchObject({ replayed: true, text: 'paid' });
      work.end();
    },
  );
}
