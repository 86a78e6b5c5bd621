import { expect, test } from '@jest/globals';
import { startShop } from '../support/shop.js';

/** Takes as long to read as megabytes do, and notes when a timer that fell due meanwhile runs. */
function slowPayload(order: string[]) {
  return {
    toJSON() {
      setTimeout(() => order.push('timer'), 1);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
      return 'rows';
    },
  };
}

test('other work gets a turn between a slow fingerprint and the handler', async () => {
  const order: string[] = [];
  const shop = await startShop({
    route: { payload: () => slowPayload(order) },
    handler: () => order.push('handler'),
  });
  await shop.pay();
  expect(order).toEqual(['timer', 'handler']);
});

test('other work gets a turn between a slow fingerprint and what run() does next', async () => {
  const order: string[] = [];
  const { service } = await startShop({});
  const call = { scope: 'import', key: 'k', payload: slowPayload(order) };
  await service.run(call, () => order.push('work'));
  await service.run(call, () => order.push('work'));
  expect(order).toEqual(['timer', 'work', 'timer']);
});

test('a call with a slow payload keeps its place before a later one', async () => {
  const { service } = await startShop({});
  const outcomes = await Promise.all([
    service.begin({ scope: 'import', key: 'k', payload: slowPayload([]) }),
    service.begin({ scope: 'import', key: 'k', payload: 'other rows' }),
  ]);
  expect(outcomes.map(({ kind }) => kind)).toEqual(['run', 'conflict']);
});
