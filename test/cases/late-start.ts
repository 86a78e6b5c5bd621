import { expect } from '@jest/globals';
import { UseInterceptors } from '@nestjs/common';
import { concatMap, of } from 'rxjs';
import type { Sent } from '../support/client.js';
import { awaiting, pausingPipe, piping, timeoutOn } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import type { OpenShop, ShopSetup } from '../support/shop.js';

/** A timeout fires during a pipe, which ends before the timeout's slow fallback has been sent. */
export async function expectNoLateStart(
  open: OpenShop,
  side: 'outer' | 'inner',
  { outer = [], inner = [], ...setup }: ShopSetup = {},
  sent?: Sent,
) {
  const [pipe, fallback] = [pausedWork(), pausedWork()];
  const timeout = [
    UseInterceptors(piping(concatMap((value) => fallback.run().then(() => value)))),
    timeoutOn(pipe.started, () => of('queued')),
  ];
  const slowPipe = pausingPipe(pipe);
  const shop = await open({
    ...setup,
    outer: [slowPipe, ...(side === 'outer' ? timeout : []), ...outer],
    inner: [...inner, ...(side === 'inner' ? timeout : [UseInterceptors(awaiting)])],
  });
  const first = shop.pay(sent);
  await fallback.started;
  pipe.end();
  await new Promise(setImmediate);
  fallback.end();
  expect([(await first).text, shop.runs]).toEqual(['queued', 0]);
  expect([await shop.pay(sent), shop.runs]).toMatchObject([{ text: 'queued', replayed: true }, 0]);
}
