import { randomBytes } from 'node:crypto';
import { expect, jest, test } from '@jest/globals';
import { Controller, Post } from '@nestjs/common';
import { Idempotent, MemoryBackend, type BackendContext } from 'nestjs-idempotency-keys';
import { TestBackend } from 'nestjs-idempotency-keys/testing';
import { clock } from '../../src/core/clock.js';
import { plainReport } from '../../src/core/operator/plain-report.js';
import { standaloneOperator } from '../../src/core/operator/standalone.js';
import { DEFAULT_LIMITS, DEFAULT_POLICY } from '../../src/core/policy.js';
import { Runtime } from '../../src/core/runtime.js';
import { Recovery } from '../../src/core/steps/recovery.js';
import { PLATFORMS, startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { recipe } from '../support/recipe.js';
import { startShop } from '../support/shop.js';
import { afterLooks, CALL, CHANGED, crash, fail, leaveUnknown } from './support.js';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;

async function crashMany(backend: MemoryBackend, count: number) {
  for (let at = 0; at < count; at++) await crash(backend, { scope: 'pay', key: `k${at}` });
}

test.each(PLATFORMS)('a handler is the pattern of its route on %s', async (platform) => {
  @Controller('orders')
  class Orders {
    @Post(':id/pay')
    @Idempotent()
    pay() {
      return fail();
    }
  }
  const configure = (app) => app.setGlobalPrefix('api');
  const { service, send } = await startApp({ platform, configure, controllers: [Orders] });
  const events: unknown[] = [];
  service.on('unknown', (event) => events.push(event));
  await send('/api/orders/7/pay?a=1', { key: 'k', body: {} });
  const names = { route: 'POST /api/orders/7/pay', handler: 'POST /api/orders/:id/pay' };
  const { records } = await service.listUnknown({ handler: names.handler });
  expect([events, records]).toMatchObject([[{ ...names, reason: 'The bank hung up.' }], [names]]);
});

test('a filter that matches few ends its call early, with a cursor that leads on', async () => {
  const backend = new MemoryBackend();
  const { service } = await startApp({ options: { backend } });
  await crashMany(backend, 7000);
  const first = await service.listUnknown({ key: 'k6999' });
  expect(first).toEqual({ records: [], cursor: expect.any(String) });
  const second = await service.listUnknown({ key: 'k6999', cursor: first.cursor });
  expect(second).toMatchObject({ records: [{ key: 'k6999' }], cursor: undefined });
});

test('a large count is shared and reused, and still shows that the backend is down', async () => {
  const backend = new MemoryBackend();
  const { service } = await startApp({ options: { backend } });
  await crashMany(backend, 20_500);
  const list = jest.spyOn(backend, 'listLapsed');
  await Promise.all([service.stats(), service.stats()]);
  await leaveUnknown(service);
  expect([(await service.stats()).unknown, list.mock.calls.length]).toEqual([20_500, 21]);
  expect((await service.stats({ fresh: true })).unknown).toBe(20_501);
  jest.spyOn(backend, 'read').mockImplementation(fail);
  await expect(service.stats()).rejects.toThrow('hung up');
});

test('the counts name a bounded number of handlers, and tell of lost data', async () => {
  let context!: BackendContext;
  const start = async (given: BackendContext) => void (context = given);
  const backend = Object.assign(new MemoryBackend(), { start });
  const { service } = await startApp({ options: { backend } });
  for (let at = 0; at < 250; at++) await crash(backend, { scope: `user ${at}`, key: 'k' });
  expect(await service.stats()).not.toHaveProperty('dataLoss');
  context.reportDataLoss('The server was flushed.');
  const { unknown, handlers, dataLoss } = await service.stats();
  expect([unknown, handlers.length, dataLoss]).toEqual([250, 201, 'The server was flushed.']);
  expect(handlers[0]).toMatchObject({ handler: '(other)', unknown: 50 });
});

test('one replica warns once, a day before an unknown record expires', async () => {
  const backend = new TestBackend();
  const events: unknown[] = [];
  for (const _ of [1, 2]) {
    const { service } = await startApp({ options: { backend, recoveryIntervalMs: 1 } });
    service.on('expiring', (event) => events.push(event));
    await leaveUnknown(service);
  }
  backend.advance(6 * DAY_MS - HOUR_MS);
  await afterLooks(backend, 4);
  expect(events).toEqual([]);
  backend.advance(HOUR_MS);
  await eventually(() => expect(events).not.toEqual([]));
  backend.advance(DAY_MS - HOUR_MS);
  await afterLooks(backend, 4);
  expect(events).toMatchObject([{ ...CALL, reason: 'The bank hung up.' }]);
});

test('a look writes nothing in an app with nothing unknown', async () => {
  const backend = new MemoryBackend();
  const { service } = await startApp({ options: { backend, recoveryIntervalMs: 1 } });
  await service.run(CALL, () => 1);
  await afterLooks(backend, 3);
  expect(backend.size).toBe(1);
});

test('replacing a result does not cut short the life that its call asked for', async () => {
  const backend = new TestBackend();
  const { service } = await startApp({ options: { backend } });
  for (const days of [5, 30]) {
    const call = { ...CALL, key: days, ttlMs: days * DAY_MS };
    await service.run(call, () => 'wrong');
    await service.resolve((await service.inspect(call))!, { value: 'right' });
    backend.advance((days - 1) * DAY_MS);
    expect(await service.run(call, () => 'again')).toBe('right');
  }
});

test('an import refuses what could answer no retry', async () => {
  const { service } = await startApp({});
  await expect(service.import(CALL, { free: true } as any)).rejects.toThrow(
    "import(): a record of kind 'service' takes { value } or { erase: true }",
  );
  await expect(service.import({ ...CALL, key: ' ' }, { value: 1 })).rejects.toThrow('is empty');
  await expect(service.import(CALL, { value: 1 }, { ttlMs: 0 })).rejects.toThrow('ttlMs must be');
});

test("the manual's example erases a reply", async () => {
  const { erase } = await recipe('encryption.md', 'function erase');
  const shop = await startShop({ route: { scope: () => 'u1' } });
  await shop.pay();
  await erase(shop.service, 'u1', 'k1');
  expect([(await shop.pay()).status, shop.runs]).toEqual([410, 1]);
});

test('without an app, a record is searched for, printed, previewed and settled', async () => {
  const backend = new MemoryBackend();
  const encryptionKeys = [randomBytes(32).toString('base64')];
  const { service } = await startApp({ options: { backend, encryptionKeys } });
  const value = { total: 45n, at: new Date(0), tags: new Set([Buffer.from([255])]) };
  await service
    .run({ ...CALL, steps: true }, ({ step }) =>
      step('order', () => value).then(() => step('charge', fail)),
    )
    .catch(() => undefined);

  const operator = standaloneOperator(backend, console, { encryptionKeys });
  const [report] = await operator.search(CALL.key);
  expect(await operator.search(report!.id)).toMatchObject([CALL]);
  const printed = JSON.parse(JSON.stringify(plainReport(report!)));
  expect(printed).toMatchObject({
    steps: [{ value: { total: '45', at: value.at.toJSON(), tags: [{ base64: '/w==' }] } }, {}],
    derivedKeys: { charge: report!.deriveKey('charge') },
  });
  expect(await operator.preview(printed, { step: 'order', free: true })).toHaveProperty('obstacle');
  expect(await operator.preview(printed, { free: true })).toMatchObject({
    effect: expect.stringContaining('runs all of the work again'),
  });
  expect(await operator.resolve(printed, { value: 1 })).toBeUndefined();
  expect(await service.run(CALL, () => 2)).toBe(1);
});

test('a crash behind thousands of unknown records does not wait an interval for each', async () => {
  const backend = new MemoryBackend();
  await crashMany(backend, 3500);
  await backend.stop();
  const recoveryIntervalMs = HOUR_MS;
  const looks: { delayMs: number; start: () => void }[] = [];
  const after = jest.spyOn(clock, 'after');
  after.mockImplementation((delayMs, start) => {
    looks.push({ delayMs, start });
    return setTimeout(() => undefined);
  });
  const log = { warn: jest.fn(), error: jest.fn() };
  const limits = { ...DEFAULT_LIMITS, recoveryIntervalMs };
  const recovery = new Recovery(new Runtime(backend, limits, {} as never, log), DEFAULT_POLICY);
  try {
    // This claim sets the backend's sweep anew, which is no look and must never fire.
    const { id } = await crash(backend);
    looks.length = 0;
    recovery.start();
    for (let at = 0; at < 4; at++) {
      looks[at]!.start();
      await eventually(() => expect(looks).toHaveLength(at + 2));
    }
    expect(log.warn).toHaveBeenLastCalledWith(expect.stringContaining(id));
  } finally {
    after.mockRestore();
  }
  expect(looks.map(({ delayMs }) => delayMs === HOUR_MS)).toEqual([
    true,
    false,
    false,
    false,
    true,
  ]);
});

test.each(['"a1";v=1', String.raw`"a\"b\\c"`])(
  'the header %s names the same record for an import as for a request',
  async (key) => {
    const shop = await startShop({});
    await shop.service.import({ kind: 'http', scope: '', key }, { status: 201, body: { id: 7 } });
    expect([(await shop.pay({ key })).json, shop.runs]).toEqual([{ id: 7 }, 0]);
    expect(await shop.service.inspect({ scope: '', key })).toMatchObject({ state: 'finished' });
  },
);

test('an import refuses a name under which no retry would look', async () => {
  const { service } = await startApp({});
  await expect(service.import(CALL, { erase: true })).rejects.toThrow("give the record's kind");
  for (const name of [
    { kind: 'message' },
    { kind: 'graphql' },
    { kind: 'http', operation: 'POST /pay' },
  ] as const) {
    await expect(service.import({ ...CALL, ...name }, { erase: true })).rejects.toThrow(
      'operation',
    );
  }
});

test('a preview warns of what its effect does not show', async () => {
  const backend = new MemoryBackend();
  const encryptionKeys = [randomBytes(32).toString('base64')];
  const { service } = await startApp({ options: { backend, encryptionKeys } });
  const warningsOf = async (resolution, limits = { encryptionKeys }) => {
    const operator = standaloneOperator(backend, console, limits);
    const { id, revision } = (await operator.inspect(CALL))!;
    return ((await operator.preview({ id, revision }, resolution)) as any).warnings;
  };
  const saying = (text: string) => [expect.stringContaining(text)];
  await service
    .run({ ...CALL, steps: true }, ({ step }) =>
      step('order', () => 1).then(() => step('charge', fail)),
    )
    .catch(() => undefined);
  expect(await warningsOf({ free: true })).toEqual(saying('will run a second time'));
  expect(await warningsOf({ value: 1 })).toEqual(saying('never will'));
  expect(await warningsOf({ step: 'charge', free: true })).toEqual([]);
  expect(await warningsOf({ step: 'charge', value: 1 })).toEqual(saying('cannot be changed'));
  expect(await warningsOf({ step: 'charge', status: 402 })).toEqual(saying("('order'), they stay"));
  expect(await warningsOf({ step: 'charge', status: 422 })).toEqual(saying('wait for you again'));
  expect(await warningsOf({ free: true }, { encryptionKeys: [] })).toEqual(saying('be read'));

  await service.resolve((await service.inspect(CALL))!, { erase: true });
  expect(await warningsOf({ free: true })).toEqual(saying('has finished'));
  expect(await warningsOf({ status: 201, headers: { 'Set-Cookie': 'a=1' } })).toEqual([
    ...saying('Set-Cookie'),
    ...saying('a reply or a value'),
  ]);
});

test.each([0, 1])(
  "a freed record's view does not fit its successor, with %i keys",
  async (keys) => {
    const options = keys > 0 ? { encryptionKeys: [randomBytes(32).toString('base64')] } : {};
    const { service } = await startApp({ options });
    // Both records' steps then begin at the same age, as they often do.
    const now = jest.spyOn(clock, 'now').mockReturnValue(Math.floor(clock.now()));
    const charge = () =>
      service.run({ ...CALL, steps: true }, ({ step }) => step('charge', fail)).catch(() => 0);
    try {
      await charge();
      const seen = (await service.inspect(CALL))!;
      await service.resolve(seen, { free: true });
      await charge();
      await expect(service.resolve(seen, { free: true })).rejects.toMatchObject(CHANGED);
    } finally {
      now.mockRestore();
    }
  },
);
