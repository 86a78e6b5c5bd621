import { expect, jest, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import { pausedWork } from '../support/latch.js';
import { hangUp, LEASE_MS, RECORD, startSteps, thrower, UNKNOWN, type Work } from './app.js';

const CHANGED = { code: 'IDEMPOTENCY_RECORD_CHANGED' };

/** A record whose charge is in doubt. The charge works from its second call on. */
async function stuck() {
  const app = await startSteps();
  const charge = jest.fn<() => unknown>(() => 'ch_2').mockImplementationOnce(hangUp);
  const work: Work = async ({ step, note }) => {
    await note({ order: await step('order', () => 7) });
    await step('coupon', thrower(new HttpException('Expired', 404))).catch(() => undefined);
    await step('mail', hangUp, { onUnknown: 'skip' });
    await step('reserve', () => undefined);
    return step('charge', charge).catch((error) =>
      error.status === 402 ? error.response : Promise.reject(error),
    );
  };
  await app.run(work).catch(() => undefined);
  return { ...app, retry: () => app.run(work) };
}

test('a record shows its steps, its note and the error that stopped it', async () => {
  const { listed, retry } = await stuck();
  await expect(retry()).rejects.toMatchObject(UNKNOWN);
  const error = 'The provider hung up.';
  expect(await listed()).toMatchObject([
    {
      state: 'unknown',
      waitsFor: 'operator',
      error,
      note: { order: 7 },
      steps: [
        { name: 'order', state: 'done', value: 7 },
        { name: 'coupon', state: 'declined', status: 404, body: 'Expired' },
        { name: 'mail', state: 'skipped', error },
        { name: 'reserve', state: 'done' },
        { name: 'charge', state: 'in-doubt', error },
      ],
    },
  ]);
});

test.each([
  [{ value: 'ch_1' }, 'ch_1'],
  [{ status: 402, body: 'No funds' }, 'No funds'],
  [{ free: true as const }, 'ch_2'],
])('a step that is settled with %j lets the retry go on', async (outcome, result) => {
  const { service, inspect, retry } = await stuck();
  const record = JSON.parse(JSON.stringify(await inspect()));
  // A client that keeps retrying must not keep the operator from the record.
  await expect(retry()).rejects.toMatchObject(UNKNOWN);
  await service.resolve(record, { step: 'charge', ...outcome });
  await expect(service.resolve(record, { step: 'charge', value: 1 })).rejects.toMatchObject(
    CHANGED,
  );
  expect([(await inspect()).waitsFor, await retry()]).toEqual(['retry', result]);
});

test('of two operators who settle one step at once, one succeeds', async () => {
  const { service, inspect, retry } = await stuck();
  const record = await inspect();
  const outcomes = await Promise.allSettled(
    ['a', 'b'].map((value) => service.resolve(record, { step: 'charge', value })),
  );
  expect([outcomes.map(({ status }) => status), await retry()]).toEqual([
    ['fulfilled', 'rejected'],
    'a',
  ]);
});

test.each<[object, RegExp]>([
  [{ step: 'Charge', value: 1 }, /no step 'Charge'. Its steps: 'order', 'coupon'/],
  [{ step: 'order', free: true }, /has a result/],
  [{ step: 'coupon', value: 1 }, /later step has run/],
  [{ step: 'charge' }, /a step takes/],
  [{ step: 'charge', status: 500 }, /a 4xx other than/],
  [{ step: 'charge', status: 429 }, /a 4xx other than/],
  [{ step: 'charge', value: 1, free: true }, /a step takes/],
  [{ step: 'charge', value: () => 1 }, /not plain data/],
])('%j is refused, and changes nothing', async (resolution, message) => {
  const { service, inspect } = await stuck();
  const record = await inspect();
  await expect(service.resolve(record, resolution as any)).rejects.toThrow(message);
  expect((await inspect()).steps).toEqual(record.steps);
});

test('a live owner cannot be overruled, and one that was overruled starts no step', async () => {
  const { service, run, inspect, backend } = await startSteps();
  const [charge, mail] = [pausedWork(), jest.fn()];
  const first = run(({ step }) => step('charge', charge.run).then(() => step('mail', mail)));
  await charge.started;
  const running = await inspect();
  expect(running.steps).toEqual([{ name: 'charge', state: 'running' }]);
  await expect(service.resolve(running, { step: 'charge', value: 1 })).rejects.toThrow('running');
  await expect(service.resume(RECORD)).rejects.toThrow('running');
  backend.advance(LEASE_MS);
  await expect(service.resume(RECORD)).rejects.toThrow("only its client's retry");
  await service.resolve(running, { step: 'charge', value: 1 });
  charge.end();
  await expect(first).rejects.toMatchObject({ code: 'IDEMPOTENCY_IN_PROGRESS' });
  expect(mail).not.toHaveBeenCalled();
});

test('work without steps can leave a note, which is there before it goes on', async () => {
  const { run, inspect } = await startSteps();
  const work: Work = async ({ note }) => {
    await note({ order: 7 });
    expect((await inspect()).note).toEqual({ order: 7 });
    await expect(note(() => 1)).rejects.toThrow('attempt.note(): the value holds');
    return hangUp();
  };
  await expect(run(work, { steps: false })).rejects.toThrow('hung up');
  expect(await inspect()).toMatchObject({
    state: 'unknown',
    waitsFor: 'operator',
    note: { order: 7 },
  });
});

test.each([false, true])(
  'a note does not keep work from finishing (transaction: %s)',
  async (transaction) => {
    const { run } = await startSteps();
    const work = jest.fn<Work>(({ note }) => note('a').then(() => note('b')));
    for (const _ of [1, 2]) await run(work, { steps: false, transaction });
    expect(work).toHaveBeenCalledTimes(1);
  },
);
