import { scheduler } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { startShop } from '../support/shop.js';

const rows = Array.from({ length: 20_000 }, (_, id) => ({ id }));

/** Once it is read, notes when the event loop has been round once. */
function noting(order: string[], content: unknown) {
  return {
    toJSON() {
      setImmediate(() => setImmediate(() => order.push('turn')));
      return content;
    },
  };
}

test.each([
  ['a large payload', rows, ['turn', 'work']],
  ['a large payload in a Map', new Map([['rows', rows]]), ['turn', 'work']],
  ['a small payload', rows.slice(0, 1000), ['work']],
])('only a large payload lets other tasks go before the work: %s', async (_name, content, due) => {
  const seen: string[][] = [];
  const [ofRoute, ofService]: string[][] = [[], []];
  const shop = await startShop({
    route: { payload: () => noting(ofRoute, content) },
    handler: () => seen.push([...ofRoute, 'work']),
  });
  await shop.pay();
  const call = { scope: 'import', key: 'k', payload: noting(ofService, content) };
  await shop.service.run(call, () => seen.push([...ofService, 'work']));
  expect(seen).toEqual([due, due]);
});

test('work starts in the order of the calls, whatever their size', async () => {
  const { service } = await startShop({});
  const order: number[] = [];
  const calls: Promise<unknown>[] = [];
  const sizes = [rows, 1, 1, rows, 1, rows, rows, 1, 1, 1, 1, 1];
  for (const [key, payload] of sizes.entries()) {
    calls.push(service.run({ scope: 'import', key, payload }, () => order.push(key)));
    if (key % 2 === 1) await scheduler.yield();
  }
  await Promise.all(calls);
  expect(order).toEqual([...sizes.keys()]);
});
