// Leases, takeovers and shutdown, step by step.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { latch, pausedWork } from '../support/latch.js';
import { call, crash, down, never, start } from './tampering.js';

test('renewal keeps slow work in progress, and its signal quiet', async () => {
  const { service, other, answered } = await start({ leaseMs: 900 });
  const { attempt } = (await service.begin(call)) as any;
  await eventually(() =>
    expect(answered.filter((name) => name === 'renew').length).toBeGreaterThan(4),
  );
  expect([await other.begin({ ...call, onUnknown: 'rerun' }), attempt.signal.aborted]).toEqual([
    { kind: 'wait' },
    false,
  ]);
});

test('a lease that ran out in an outage aborts the signal, and is renewed afterwards', async () => {
  const { service, faults, stateIs } = await start({ leaseMs: 300 });
  faults.renew = down;
  const { attempt } = (await service.begin(call)) as any;
  await once(attempt.signal, 'abort');
  await stateIs('unknown');
  delete faults.renew;
  await stateIs('in-progress');
});

test('an owner that was taken over hears of it, and changes nothing', async () => {
  const { service, other, faults } = await start();
  const saveFailed = latch();
  service.on('saveFailed', () => saveFailed.open());
  faults.renew = async () => false;
  const { attempt } = (await service.begin({ ...call, leaseMs: 90 })) as any;
  await once(attempt.signal, 'abort');
  await eventually(() => other.run({ ...call, onUnknown: 'rerun' }, () => 'new'));
  await service.finish(attempt, 'old');
  await saveFailed.opened;
  expect(await other.run(call, never)).toBe('new');
});

test('a renewal under way cannot revive the lease of work that has failed', async () => {
  const { service, faults, stateIs } = await start({ leaseMs: 600, storeTimeoutMs: 20_000 });
  const renewal = pausedWork();
  const renewed = latch<boolean>();
  faults.renew = async (apply) => {
    await renewal.run();
    renewed.open(await apply());
    return renewed.opened;
  };
  await service.run(call, () => renewal.started.then(down)).catch(() => undefined);
  renewal.end();
  expect(await renewed.opened).toBe(false);
  await stateIs('unknown');
});

test('a waiting duplicate runs if the first attempt is released', async () => {
  const { service, other, answered } = await start({ waitMs: 20_000 });
  const { attempt } = (await other.begin(call)) as any;
  const duplicates = Array.from({ length: 50 }, (_, index) => service.run(call, () => index));
  await eventually(() => expect(answered).toContain('read'));
  await other.release(attempt);
  expect(new Set(await Promise.all(duplicates)).size).toBe(1);
  expect(answered.filter((name) => name === 'read').length).toBeLessThan(50);
});

test.each([
  ['of a later format', { version: 3 }, 'Upgrade nestjs-idempotency-keys'],
  [
    'of a later format that looks lapsed',
    { version: 3, result: undefined },
    'Upgrade nestjs-idempotency-keys',
  ],
  ['with a damaged result', { result: Buffer.from('?') }, 'damaged'],
])('a record %s is refused, never run again', async (_name, change, reason) => {
  const { shop, faults } = await start({ onUnknown: 'rerun' });
  await shop.pay();
  faults.claim = async (apply) => ({ ...(await apply()), ...change });
  expect([(await shop.pay()).code, shop.runs]).toEqual(['RECORD_UNREADABLE', 1]);
  expect(shop.logged).toEqual([expect.stringContaining(reason)]);
});

test('resolve fails if the owner finishes between the read and the write', async () => {
  const { service, other, faults, stateIs } = await start();
  const { attempt } = (await other.begin({ ...call, leaseMs: 30, maxRunMs: 1 })) as any;
  await stateIs('unknown');
  faults.resolve = (apply) => other.finish(attempt, 'late').then(apply);
  await expect(service.resolve((await service.inspect(call))!, { free: true })).rejects.toThrow(
    /has changed/,
  );
  expect(await service.run(call, never)).toBe('late');
});

test('shutdown waits for running work and for its save', async () => {
  const { shop, service, other, faults } = await start({ shutdownTimeoutMs: 20_000 });
  const work = pausedWork();
  faults.finish = () => (delete faults.finish, down());
  const running = service.run(call, () => work.run().then(() => 'done'));
  await work.started;
  setImmediate(work.end);
  await shop.app.close();
  expect([await other.begin(call), await running]).toEqual([
    { kind: 'replay', response: 'done' },
    'done',
  ]);
});

test('shutdown gives up after its bound, and says what it left', async () => {
  const { shop, service } = await start({ shutdownTimeoutMs: 50 });
  await service.begin(call);
  await shop.app.close();
  expect(shop.logged).toEqual([expect.stringContaining('1 attempts unsaved')]);
});

test('a rerun needs the same payload', async () => {
  const { service } = await start({ onUnknown: 'rerun' });
  await crash(service);
  expect(await service.begin({ ...call, payload: 99 })).toEqual({ kind: 'conflict' });
});

test('resolve fails if another attempt has come and gone since the read', async () => {
  const { service, stateIs } = await start({ onUnknown: 'rerun' });
  await crash(service);
  const stale = (await service.inspect(call))!;
  await crash(service);
  await expect(service.resolve(stale, { free: true })).rejects.toThrow(/has changed/);
  await stateIs('unknown');
});

test('the lease of work that has failed is not renewed', async () => {
  const { service, faults } = await start({ leaseMs: 30 });
  const renewed: string[] = [];
  await crash(service);
  faults.renew = (apply, id) => (renewed.push(id), apply());
  await service.begin({ ...call, key: 'a clock' });
  await eventually(() => expect(renewed.length).toBeGreaterThan(3));
  expect(new Set(renewed).size).toBe(1);
});

test('an owner whose renewal is refused hears of it before its lease ends', async () => {
  const { service, faults } = await start({ leaseMs: 900 });
  const refused = latch();
  faults.renew = async () => (refused.open(), false);
  const { attempt } = (await service.begin(call)) as any;
  await refused.opened;
  await new Promise(setImmediate);
  expect(attempt.signal.aborted).toBe(true);
});

test('shutdown ends under steady calls, and lets running work make calls of its own', async () => {
  const { shop, service, other } = await start({ shutdownTimeoutMs: 20_000 });
  const begun: number[] = [];
  const pay = (key: number) =>
    service.run({ scope: 'outer', key }, async () => {
      begun.push(key);
      await sleep(30);
      return service.run({ scope: 'inner', key }, () => 'paid');
    });
  const callers = [0, 1, 2].map(async (key) => {
    for (await sleep(key * 10); ; key += 3) await pay(key);
  });
  const stopped = Promise.allSettled(callers);
  await eventually(() => expect(begun.length).toBeGreaterThan(3));
  await shop.app.close();

  const records = await Promise.all(begun.map((key) => other.inspect({ scope: 'outer', key })));
  expect(new Set(records.map((record) => record?.state))).toEqual(new Set(['finished']));
  const refused = { reason: { cause: { message: 'The app is shutting down.' } } };
  expect(await stopped).toMatchObject([refused, refused, refused]);
});

test('the event of a retry that meets an unknown record has the error that left it so', async () => {
  const { service } = await start();
  await crash(service);
  const reasons: unknown[] = [];
  service.on('unknown', ({ reason }) => reasons.push(reason));
  await service.begin(call);
  expect(reasons).toEqual(['down']);
});

test('calls are served while a shutdown hook waits for traffic to move away', async () => {
  const waiting = pausedWork();
  const providers = [{ provide: 'PreStop', useValue: { beforeApplicationShutdown: waiting.run } }];
  const backend = Object.assign(new MemoryBackend(), { inProcess: false });
  const { app, service } = await startApp({ options: { backend }, providers });
  const closed = app.close();
  await waiting.started;
  expect(await service.run(call, () => 'paid')).toBe('paid');
  waiting.end();
  await closed;
});

test('work that only a shutdown hook ends is still saved', async () => {
  const work = pausedWork();
  const providers = [{ provide: 'Job', useValue: { onModuleDestroy: work.end } }];
  const backend = Object.assign(new MemoryBackend(), { inProcess: false });
  const options = { backend, shutdownTimeoutMs: 2000 };
  const { app, service } = await startApp({ options, providers });
  void service.run(call, () => work.run().then(() => sleep(20)));
  await work.started;
  await app.close();
  expect(await service.inspect(call)).toMatchObject({ state: 'finished' });
});
