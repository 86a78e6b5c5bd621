import { expect, jest, test } from '@jest/globals';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { startShop } from '../support/shop.js';
import { CALL, fail, leaveUnknown, type NewBackend } from './support.js';

export function importCases(newBackend: NewBackend) {
  test('an imported reply answers any payload, and a repeat changes nothing', async () => {
    const shop = await startShop({ options: { backend: await newBackend() } });
    const record = { kind: 'http', scope: '', key: '"k1"' } as const;
    expect(await shop.service.import(record, { status: 201, body: { id: 7 } })).toBe('imported');
    expect(await shop.service.import(record, { status: 201, body: { id: 8 } })).toBe('exists');
    for (const sent of [{}, { body: {} }]) {
      expect(await shop.pay(sent)).toMatchObject({ status: 201, json: { id: 7 }, replayed: true });
    }
    expect(shop.runs).toBe(0);
  });

  test('an imported reply without a scope goes to nobody who has credentials', async () => {
    const shop = await startShop({ options: { backend: await newBackend() } });
    await shop.service.import({ kind: 'http', scope: '', key: 'k1' }, { status: 201, body: 'a' });
    for (const headers of [{ authorization: 'Bearer b' }, { cookie: 'sid=b' }]) {
      expect((await shop.pay({ headers })).code).toBe('CALLER_MISMATCH');
    }
    expect(shop.runs).toBe(0);
  });

  test('an import leaves a record that is running, unknown or finished as it is', async () => {
    const { service } = await startApp({ options: { backend: await newBackend() } });
    const named = (key: string) => ({ ...CALL, key });
    const { attempt } = (await service.begin(named('in-progress'))) as any;
    await leaveUnknown(service, named('unknown'));
    await service.run(named('finished'), () => 1);
    for (const state of ['in-progress', 'unknown', 'finished']) {
      const { revision } = (await service.inspect(named(state)))!;
      expect(await service.import(named(state), { value: 2 })).toBe('exists');
      expect(await service.inspect(named(state))).toMatchObject({ state, revision });
    }
    await service.release(attempt);
  });

  test('after an import is cut off nothing runs, and its repeat completes it', async () => {
    const backend = await newBackend();
    const { service } = await startApp({ options: { backend, leaseMs: 1 } });
    jest.spyOn(backend, 'finish').mockImplementationOnce(fail);
    await expect(service.import(CALL, { value: 'old' })).rejects.toThrow('hung up');
    const record = await eventually(async () => {
      const { records } = await service.listUnknown({ handler: 'import' });
      expect(records).toMatchObject([{ error: expect.stringContaining('Import it again') }]);
      return records[0]!;
    });
    await expect(service.resolve(record, { step: 'import', free: true })).rejects.toThrow('again');
    for (const options of [{}, { onUnknown: 'rerun' as const }, { steps: true }]) {
      expect(await service.begin({ ...CALL, ...options })).toEqual({ kind: 'unknown' });
    }
    expect(await service.import(CALL, { value: 'old' })).toBe('imported');
    expect(await service.run({ ...CALL, payload: 1 }, () => 'new')).toBe('old');
  });
}
