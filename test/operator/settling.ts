import { expect, test } from '@jest/globals';
import type { IdempotencyService, Resolution } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { startShop } from '../support/shop.js';
import { CALL, CHANGED, fail, leaveUnknown, type NewBackend } from './support.js';

const inSteps = (work) => (service: IdempotencyService) =>
  service
    .run({ ...CALL, steps: true }, async ({ step, note }) => {
      await note('Ada');
      await step('order', () => 'Ada');
      await step('charge', work);
    })
    .catch(() => undefined);

const OF_RESULT: Resolution[] = [{ value: 1 }, { erase: true }];
const OF_RECORD: Resolution[] = [...OF_RESULT, { free: true }];
const OF_STEP: Resolution[] = [
  { step: 'charge', value: 1 },
  { step: 'charge', status: 402 },
  { step: 'charge', free: true },
];
const OF_EITHER = [...OF_RECORD, ...OF_STEP];

const RECORDS: [string, (service: IdempotencyService, call) => Promise<unknown>, Resolution[]][] = [
  ['an unknown record', leaveUnknown, OF_RECORD],
  ['a finished record', (service, call) => service.run(call, () => 0), OF_RESULT],
  ['a result that was not kept', (service, call) => service.run(call, () => fail), OF_RECORD],
  [
    'a step in doubt',
    (service, call) =>
      service.run({ ...call, steps: true }, ({ step }) => step('charge', fail)).catch(() => 0),
    OF_EITHER,
  ],
];

export function settlingCases(newBackend: NewBackend) {
  test.each(RECORDS)('of two operators who settle %s, one succeeds', async (_, leave, choices) => {
    const backend = await newBackend();
    const { service } = await startApp({ options: { backend } });
    const { service: other } = await startApp({ options: { backend } });
    for (const one of choices) {
      for (const another of choices) {
        const call = { ...CALL, key: JSON.stringify([one, another]) };
        await leave(service, call);
        const record = (await service.inspect(call))!;
        const outcomes = await Promise.allSettled([
          service.resolve(record, one),
          other.resolve({ id: record.id, revision: record.revision }, another),
        ]);
        const refusals = outcomes.flatMap((it) => (it.status === 'rejected' ? [it.reason] : []));
        expect([call.key, refusals]).toMatchObject([call.key, [CHANGED]]);
      }
    }
  });

  test('an operator who corrects a step makes the view of another stale', async () => {
    const { service } = await startApp({ options: { backend: await newBackend() } });
    await inSteps(fail)(service);
    await service.resolve((await service.inspect(CALL))!, { step: 'charge', status: 402 });
    const record = (await service.inspect(CALL))!;
    await service.resolve(record, { step: 'charge', status: 404 });
    await expect(service.resolve(record, { step: 'charge', value: 1 })).rejects.toMatchObject(
      CHANGED,
    );
  });

  test('no resolution overrules an owner that is alive, or wakes up just in time', async () => {
    const backend = await newBackend();
    const { service } = await startApp({ options: { backend } });
    await inSteps(fail)(service);
    const record = (await service.inspect(CALL))!;
    const read = backend.read.bind(backend);
    const { owner } = (await read(record.id))!;
    // The owner renews its lease between the operator's read and write.
    backend.read = (id) => read(id).finally(() => backend.renew(record.id, owner, 600_000));
    for (const resolution of OF_EITHER) {
      await backend.renew(record.id, owner, 0);
      await expect(service.resolve(record, resolution)).rejects.toThrow('has changed');
      await expect(service.resolve(record, resolution)).rejects.toThrow('is running');
    }
    expect(await read(record.id)).toMatchObject({ owner, leaseHeld: true });
  });

  test('a wrong reply is replaced by its id alone, but only with a reply', async () => {
    const shop = await startShop({ options: { backend: await newBackend() } });
    let id = '';
    shop.service.on('ran', (event) => ({ id } = event));
    await shop.pay();
    const record = (await shop.service.inspect({ id }))!;
    expect(record).toMatchObject({ kind: 'http', key: '', result: { status: 200 } });
    await expect(shop.service.resolve(record, { value: 1 })).rejects.toThrow('takes { status');
    await expect(shop.service.resolve(record, { free: true })).rejects.toThrow('has a result');
    await shop.service.resolve(record, { status: 201, body: { id: 7 } });
    expect(await shop.pay()).toMatchObject({ status: 201, json: { id: 7 }, replayed: true });
    expect([(await shop.pay({ body: {} })).status, shop.runs]).toEqual([422, 1]);
  });

  test.each([
    ['finished', () => 'Ada'],
    ['unknown', fail],
  ])('erasing a record that is %s leaves digests and a 410', async (state, work) => {
    const backend = await newBackend();
    const { service } = await startApp({ options: { backend } });
    await inSteps(work)(service);
    const record = (await service.inspect(CALL))!;
    expect(record.state).toBe(state);
    await service.resolve(record, { erase: true });
    const { result, ...rest } = (await backend.read(record.id))!;
    expect([String(result), Object.keys(rest).sort()]).toEqual([
      expect.stringMatching(/^n\d+$/),
      ['fingerprint', 'owner', 'version'],
    ]);
    await expect(service.run({ ...CALL, steps: true }, () => 1)).rejects.toMatchObject({
      status: 410,
    });
    expect((await service.listUnknown()).records).toEqual([]);
  });
}
