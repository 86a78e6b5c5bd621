// The order of events in an outage, step by step. test/faults has the same with real servers.
import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { latch, pausedWork } from '../support/latch.js';
import { startShop } from '../support/shop.js';

const call = { scope: 'payout', key: 'p1' };
const UNAVAILABLE = { code: 'IDEMPOTENCY_STORE_UNAVAILABLE' };
const down = () => Promise.reject(new Error('down'));
const never = () => new Promise<never>(() => undefined);

type Fault = (apply: () => Promise<any>, ...args: any[]) => Promise<any>;

/** An app whose way to its records can be tampered with, and a second app with a clear way. */
async function start(options = {}) {
  const records = new MemoryBackend();
  const faults: Partial<Record<keyof IdempotencyBackend, Fault>> = {};
  const answered: string[] = [];
  const methods = [
    'claim',
    'read',
    'renew',
    'finish',
    'release',
    'takeOver',
    'resolve',
    'listLapsed',
  ];
  const backend: any = Object.fromEntries(
    methods.map((name) => [
      name,
      async (...args) => {
        const apply = () => records[name](...args);
        const answer = await (faults[name] ? faults[name](apply, ...args) : apply());
        answered.push(name);
        return answer;
      },
    ]),
  );
  // First, because Nest logs to the app that started last.
  const { service: other } = await startShop({ options: { backend: records } });
  const shop = await startShop({
    options: { backend, storeTimeoutMs: 100, shutdownTimeoutMs: 0, ...options },
  });
  const stateIs = (state, ref = call) =>
    eventually(async () => expect((await other.inspect(ref))?.state).toBe(state));
  return { shop, service: shop.service, other, faults, answered, stateIs };
}

const crash = (service) => service.run(call, down).catch(() => undefined);

test('a claim that lands after its timeout is released, although a release overtook it', async () => {
  const { service, faults, answered, stateIs } = await start();
  const arrival = latch();
  faults.claim = (apply) => arrival.opened.then(apply);
  await expect(service.run(call, never)).rejects.toMatchObject(UNAVAILABLE);
  await eventually(() => expect(answered).toContain('release'));
  arrival.open();
  await eventually(() => expect(answered).toContain('claim'));
  await stateIs(undefined);
  expect(await service.run(call, () => 'ran')).toBe('ran');
});

test.each([
  ['is lost', down],
  ['never comes', never],
])('a claim whose answer %s is released once the backend is back', async (_name, answer) => {
  const { service, faults, stateIs } = await start();
  const refused = latch();
  faults.claim = (apply) => apply().then(answer);
  faults.release = () => (refused.open(), down());
  await expect(service.run(call, never)).rejects.toMatchObject(UNAVAILABLE);
  await refused.opened;
  await stateIs('in-progress');
  delete faults.release;
  await stateIs(undefined);
});

test('a claim that lands after its connection broke is still found', async () => {
  const { service, faults, answered, stateIs } = await start();
  let land;
  faults.claim = (apply) => ((land = apply), down());
  await expect(service.run(call, never)).rejects.toMatchObject(UNAVAILABLE);
  await eventually(() => expect(answered).toContain('release'));
  await land();
  await stateIs(undefined);
});

test("undoing a failed claim leaves another caller's record alone", async () => {
  const { service, other, faults, answered } = await start();
  await other.begin(call);
  faults.claim = (apply) => apply().then(down);
  await expect(service.begin(call)).rejects.toMatchObject(UNAVAILABLE);
  await eventually(() => expect(answered).toContain('release'));
  expect(await other.begin(call)).toEqual({ kind: 'wait' });
});

test('a takeover whose answer is lost goes back to unknown, and is not deleted', async () => {
  const { service, faults, stateIs } = await start();
  await crash(service);
  faults.takeOver = (apply) => apply().then(down);
  await expect(service.run({ ...call, onUnknown: 'rerun' }, never)).rejects.toMatchObject(
    UNAVAILABLE,
  );
  await stateIs('unknown');
});

test('a retry that loses a takeover is answered from the record, and does not spin', async () => {
  const { service, other, faults } = await start({ onUnknown: 'rerun' });
  await crash(service);
  faults.takeOver = async () => false;
  expect(await service.begin(call)).toEqual({ kind: 'wait' });
  expect(await service.begin({ ...call, waitMs: 60 })).toEqual({ kind: 'wait' });
  faults.takeOver = (apply) =>
    other.run({ ...call, onUnknown: 'rerun' }, () => 'winner').then(apply);
  expect(await service.begin(call)).toEqual({ kind: 'replay', response: 'winner' });
});

test.each([
  ['fails', down],
  ['hangs', never],
])(
  'when the save %s, callers get their results and retries get them later',
  async (_name, fault) => {
    const { service, other, faults } = await start();
    const keys = Array.from({ length: 300 }, (_, key) => key);
    faults.finish = fault;
    expect(await Promise.all(keys.map((key) => service.run({ ...call, key }, () => key)))).toEqual(
      keys,
    );
    expect(await other.begin({ ...call, key: 0 })).toEqual({ kind: 'wait' });
    delete faults.finish;
    await eventually(async () =>
      expect(
        await Promise.all(keys.map((key) => other.run({ ...call, key }, () => 'again'))),
      ).toEqual(keys),
    );
  },
);

test('saves that always fail do not hold up the others', async () => {
  const { service, faults, stateIs } = await start();
  faults.finish = down;
  for (let key = 0; key < 20; key++) await service.run({ ...call, key }, () => 'poison');
  await service.run(call, () => 'fine');
  faults.finish = (apply, _id, _owner, result) => (result.includes('poison') ? down() : apply());
  await stateIs('finished');
});

test('the reply is held until it is saved', async () => {
  const { shop, faults } = await start({ storeTimeoutMs: 20_000 });
  const save = pausedWork();
  const order: string[] = [];
  faults.finish = (apply) => save.run().then(apply);
  const first = shop.pay().then(() => order.push('replied'));
  await save.started;
  expect((await shop.pay()).code).toBe('IN_PROGRESS');
  order.push('saved');
  save.end();
  await first;
  expect(order).toEqual(['saved', 'replied']);
});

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
  const applied: number[] = [];
  faults.renew = async (apply, _id, _owner, leaseMs) => {
    if (leaseMs > 0) await renewal.run();
    applied.push(leaseMs);
    return apply();
  };
  service.on('unknown', () => setImmediate(renewal.end));
  await service.run(call, () => renewal.started.then(down)).catch(() => undefined);
  expect(applied).toEqual([600, 0]);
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
  ['of a later format', { version: 2 }, 'Upgrade nestjs-idempotency-keys'],
  [
    'of a later format that looks lapsed',
    { version: 2, result: undefined },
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
