import { once } from 'node:events';
import { PassThrough, pipeline, Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { Catch, Res, StreamableFile, UseInterceptors } from '@nestjs/common';
import { delay, from, map } from 'rxjs';
import type { Platform } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { piping } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import type { Call, OpenShop, ShopSetup } from '../support/shop.js';
import { failing, raw, settled } from './outcomes.js';
import { compressing } from './replies.js';

export function hangUpCases(open: OpenShop, platform: Platform) {
  /** Hangs up on a request, and lets its handler go on once the server has noticed. */
  async function hangUpOn(setup: ShopSetup, reply: (call: Call, goOn: Promise<void>) => unknown) {
    const work = pausedWork();
    let closed;
    const shop = await open({
      ...setup,
      handler: (call) => {
        closed = once(raw(call.request).socket, 'close');
        return reply(call, work.run());
      },
    });
    const client = new AbortController();
    const first = shop.pay({ signal: client.signal, headers: { 'accept-encoding': 'gzip' } });
    await work.started;
    client.abort();
    await Promise.allSettled([first, closed]);
    return { shop, goOn: work.end };
  }

  const long = 'paid '.repeat(20_000);
  test.each<[string, ShopSetup, (call: Call, goOn: Promise<void>) => unknown]>([
    ['a value', {}, (_call, goOn) => goOn.then(() => long)],
    [
      'a compressed value',
      { configure: compressing(platform) },
      (_call, goOn) => goOn.then(() => long),
    ],
    ['an Observable', {}, (_call, goOn) => from(goOn).pipe(map(() => long))],
    [
      'a file',
      {},
      (_call, goOn) => goOn.then(() => new StreamableFile(Readable.from(long.split(/(?<= )/)))),
    ],
    [
      'a late @Res()',
      { response: Res() },
      ({ response }, goOn) => void goOn.then(() => void response.send(long)),
    ],
  ])('a client who hangs up gets 409 and then the result, for %s', async (_name, setup, reply) => {
    const { shop, goOn } = await hangUpOn(setup, reply);
    expect((await shop.pay()).code).toBe('IN_PROGRESS');
    goOn();
    expect(await settled(shop)).toMatchObject({ status: 200, replayed: true, text: long });
    expect(shop.runs).toBe(1);
  });

  test.each<[string, (call: Call, goOn: Promise<void>) => unknown]>([
    [
      'a pipeline',
      ({ response }) => {
        const source = new PassThrough();
        source.write('half');
        pipeline(source, raw(response), () => undefined);
      },
    ],
    [
      'writes that stop early',
      ({ response }, goOn) =>
        goOn.then(() => void (raw(response).write('half'), raw(response).end())),
    ],
    [
      'writes that end at the hang-up',
      ({ response }) => {
        raw(response).on('close', () => raw(response).end());
        raw(response).write('half');
      },
    ],
  ])('a hang-up during %s leaves the result not kept', async (_name, reply) => {
    const { shop, goOn } = await hangUpOn({ response: Res() }, reply);
    goOn();
    expect(await settled(shop)).toMatchObject({ status: 410 });
    expect(shop.runs).toBe(1);
  });

  test('a reply that never comes after a hang-up does not hold the key in progress', async () => {
    @Catch(RangeError)
    class Swallow {
      catch() {}
    }
    const swallow = (app) => app.useGlobalFilters(new Swallow());
    const { shop, goOn } = await hangUpOn(
      { configure: swallow, route: { leaseMs: 600 } },
      (_call, going) => going.then(failing(new RangeError())),
    );
    goOn();
    expect((await settled(shop)).code).toBe('OUTCOME_UNKNOWN');
  });

  test('a hang-up does not keep a returned generator from doing its work', async () => {
    const charges: number[] = [];
    async function* charging() {
      for (const amount of [40, 5]) yield String(charges.push(amount));
    }
    const { shop, goOn } = await hangUpOn({ route: { leaseMs: 600 } }, (_call, going) =>
      going.then(charging),
    );
    goOn();
    await settled(shop);
    expect([charges, shop.runs]).toEqual([[40, 5], 1]);
  });

  test('a handler that hangs up itself does not hold the key in progress', async () => {
    const shop = await open({
      response: Res(),
      handler: ({ response }) => void raw(response).destroy(),
    });
    await expect(shop.pay()).rejects.toThrow('socket hang up');
    expect((await settled(shop)).status).toBe(410);
  });

  // The waits span several renewals, at each of which the module looks for a reply that will not come.
  test.each<[string, ShopSetup, (call: Call, goOn: Promise<void>) => unknown]>([
    ['a slow handler', {}, (_call, goOn) => goOn.then(() => 'paid')],
    [
      'a slow @Res()',
      { response: Res() },
      ({ response }, goOn) => void goOn.then(() => void response.send('paid')),
    ],
  ])('%s keeps its result, however long ago the client hung up', async (_name, setup, reply) => {
    const { shop, goOn } = await hangUpOn({ ...setup, route: { leaseMs: 60 } }, reply);
    await sleep(150);
    goOn();
    await eventually(
      async () => expect(await shop.pay()).toMatchObject({ replayed: true, text: 'paid' }),
      3000,
    );
  });

  test('a slow outer interceptor keeps the result for a client who waits', async () => {
    const shop = await open({
      route: { leaseMs: 60 },
      outer: [UseInterceptors(piping(delay(150)))],
    });
    await shop.pay();
    expect((await shop.pay()).replayed).toBe(true);
  });
}
