import { expect, test } from '@jest/globals';
import { IdempotencyService } from 'nestjs-idempotency-keys';
import { Pacing } from '../../src/core/pacing.js';
import { startApp } from '../support/app.js';

/** Sends `size` requests in each of some turns, and says how many of them were held. */
async function countHeld(pacing, turns, size) {
  let held = 0;
  for (let turn = 0; turn < turns; turn++) {
    const waits = Array.from({ length: size }, () => pacing.gather()).filter(Boolean);
    held += waits.length;
    await Promise.all(waits);
  }
  return held;
}

test('few requests wait while they come alone, and all do soon after a load sets in', async () => {
  const pacing = new Pacing();
  expect(await countHeld(pacing, 100, 1)).toBeLessThan(10);
  await countHeld(pacing, 1, 32);
  expect(await countHeld(pacing, 10, 4)).toBe(40);
});

test('other tasks get a turn between a large payload and its work, and calls keep their order', async () => {
  const service = (await startApp({})).app.get(IdempotencyService);
  const order: string[] = [];
  const run = (key, payload) =>
    service.run({ scope: 'import', key, payload }, () => order.push(key));
  const rows = Array.from({ length: 50_000 }, (_, id) => ({ id }));

  setImmediate(() => order.push('other task'));
  await Promise.all([run('before', 1), run('large', rows), run('after', 1)]);
  expect(order).toEqual(['before', 'other task', 'large', 'after']);
});
