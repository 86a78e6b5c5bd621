import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { startShop } from '../support/shop.js';

const call = { scope: 'mail', key: 'k', payload: 'secret payload' };

async function listening(options = {}) {
  const shop = await startShop({ options });
  const events: any[] = [];
  const stop = shop.service.on('*', (event) => events.push(event));
  return { ...shop, events, stop, types: () => events.splice(0).map((event) => event.type) };
}

test('an event names the call and its duration, and holds no payload or result', async () => {
  const shop = await listening();
  await shop.pay();
  expect(shop.events).toEqual([
    {
      type: 'ran',
      kind: 'http',
      operation: '',
      scope: '',
      key: 'k1',
      id: (await shop.service.inspect({ scope: '', key: 'k1' }))!.id,
      route: 'POST /pay',
      handler: 'POST /pay',
      durationMs: expect.any(Number),
    },
  ]);
  shop.stop();
  await shop.pay();
  expect(shop.events).toHaveLength(1);
});

test('each outcome has its event, and the troubling ones are logged', async () => {
  const { service, types, logged } = await listening();
  const begin = (changes = {}) => service.begin({ ...call, ...changes }) as Promise<any>;
  await service.release((await begin()).attempt);
  const { attempt } = await begin();
  await begin();
  await begin({ payload: 'other' });
  await service.finish(attempt, 'secret result');
  await begin();
  await service.run({ ...call, key: 'large', maxResponseBytes: 0 }, () => 1);
  await begin({ key: 'large' });
  expect(types()).toEqual([
    'released',
    'inProgress',
    'mismatch',
    'ran',
    'replayed',
    'ran',
    'notKept',
  ]);
  expect(logged).toEqual([]);

  await service
    .run({ ...call, key: 'a\nforged line' }, () => Promise.reject(new Error()))
    .catch(() => undefined);
  expect(types()).toEqual(['unknown']);
  expect(logged).toEqual([expect.stringContaining(String.raw`"key":"a\nforged line"`)]);

  const overtaken = await begin({ key: 'hung', leaseMs: 30, maxRunMs: 1 });
  await once(overtaken.attempt.signal, 'abort');
  expect(types()).toEqual(['leaseLost']);
});

test('a failed save and a backend that refuses are reported with their reason', async () => {
  class Failing extends MemoryBackend {
    override finish() {
      return Promise.reject(new Error('disk full'));
    }
  }
  const shop = await listening({ backend: new Failing({ maxBytes: 1 }) });
  expect([(await shop.pay()).status, (await shop.pay({ key: 'k2' })).status]).toEqual([200, 503]);
  expect(shop.events).toMatchObject([
    { type: 'ran' },
    { type: 'saveFailed', reason: 'disk full' },
    { type: 'storeUnavailable', reason: expect.stringContaining('is full') },
  ]);
  expect(shop.logged[0]).toContain('disk full');
});

test('a listener that throws or rejects harms no request and no other listener', async () => {
  const shop = await startShop({});
  let heard = 0;
  shop.service.on('ran', (event) => Object.assign(event, { key: 'changed' }));
  shop.service.on('*', () => Promise.reject(Object.create(null)));
  shop.service.on('replayed', () => heard++);
  expect([await shop.pay(), await shop.pay()]).toMatchObject([{ status: 200 }, { replayed: true }]);
  expect([heard, shop.logged.length]).toEqual([1, 3]);
});

test('a misspelt event type is named', async () => {
  const { service } = await startShop({});
  expect(() => service.on('replay' as any, () => 1)).toThrow(
    /type must be one of 'ran', 'replayed'/,
  );
});
