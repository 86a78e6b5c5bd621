// The order of events in an outage, step by step. test/faults has the same with real servers.
import { Readable } from 'node:stream';
import { expect, test } from '@jest/globals';
import { StreamableFile } from '@nestjs/common';
import { withFewCopies } from '../../src/core/retry-queue.js';
import { settled } from '../cases/outcomes.js';
import { eventually } from '../support/eventually.js';
import { timeOutOnce, withSession } from '../support/interceptors.js';
import { latch, pausedWork } from '../support/latch.js';
import { call, crash, down, never, start } from './tampering.js';

const UNAVAILABLE = { code: 'IDEMPOTENCY_STORE_UNAVAILABLE' };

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

test('a hung backend gets few copies of a save, and the save lands in the end', async () => {
  const { service, faults, stateIs } = await start({ storeTimeoutMs: 1 });
  const sentAt: number[] = [];
  faults.finish = () => new Promise(() => sentAt.push(performance.now()));
  await service.run(call, () => 'paid');
  await eventually(() => expect(sentAt).toHaveLength(3));
  // Four rounds of 200 ms lie between these two.
  expect(sentAt[2]! - sentAt[1]!).toBeGreaterThan(700);
  delete faults.finish;
  await stateIs('finished');
});

test('each go of a write that throws at once is a failure of its own', async () => {
  let goes = 0;
  const again = withFewCopies(() => {
    throw new Error(`go ${++goes}`);
  });
  for (const go of [1, 2, 3]) await expect(again()).rejects.toThrow(`go ${go}`);
});

test('saves that always fail do not hold up the others', async () => {
  const { service, faults, stateIs } = await start();
  faults.finish = down;
  for (let key = 0; key < 20; key++) await service.run({ ...call, key }, () => 'poison');
  await service.run(call, () => 'fine');
  faults.finish = (apply, _id, _owner, result) => (result.includes('poison') ? down() : apply());
  await stateIs('finished');
});

test('a handler does not start after middleware has answered during its claim', async () => {
  const claim = pausedWork();
  const { shop, faults, answered } = await start(
    { storeTimeoutMs: 20_000 },
    { configure: timeOutOnce(claim) },
  );
  faults.claim = (apply) => claim.run().then(apply);
  expect((await shop.pay()).status).toBe(503);
  claim.end();
  await eventually(() => expect(answered).toEqual(['claim', 'release']));
  expect([await shop.pay(), shop.runs]).toMatchObject([{ json: { charge: 1 } }, 1]);
});

test.each([undefined, {}])('the reply is held until it is saved (session: %p)', async (session) => {
  const { shop, faults } = await start(
    { storeTimeoutMs: 20_000 },
    { configure: withSession(session) },
  );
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

test('a streamed reply whose save fails is saved later, although its connection has closed', async () => {
  const handler = () => new StreamableFile(Readable.from(['paid', ' in full']));
  const { shop, faults } = await start({}, { handler });
  faults.finish = () => (delete faults.finish, down());
  expect((await shop.pay()).text).toBe('paid in full');
  expect(await settled(shop)).toMatchObject({ replayed: true, text: 'paid in full' });
});

test('work that signs its caller in does not run again if no save lands', async () => {
  const session: { userId?: number } = {};
  const { shop, faults } = await start(
    { leaseMs: 30 },
    { configure: withSession(session), handler: () => (session.userId = 7) },
  );
  faults.finish = down;
  await shop.pay();
  expect([(await settled(shop)).code, shop.runs]).toEqual(['OUTCOME_UNKNOWN', 1]);
});

test('by default a claim is kept for a week, even if ttlMs is shorter', async () => {
  const { service, faults } = await start({ ttlMs: 1000 });
  const kept: number[] = [];
  faults.claim = (apply, { keepMs }) => (kept.push(keepMs), apply());
  await service.run(call, () => 'paid');
  expect(kept).toEqual([604_800_000]);
});

test('a record that refused an entry gets no later one, although a failover brings it back', async () => {
  const { service, other, faults, stateIs } = await start();
  faults.append = async () => (delete faults.append, false);
  const work = ({ step }) => step('order', never);
  await expect(service.run({ ...call, steps: true }, work)).rejects.toThrow();
  await stateIs('unknown');
  expect(await other.inspect(call)).toMatchObject({ steps: [] });
});
