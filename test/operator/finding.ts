import { randomBytes } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { startShop } from '../support/shop.js';
import { CALL, crash, fail, leaveUnknown, type NewBackend } from './support.js';

export function findingCases(newBackend: NewBackend) {
  test('filters pick by handler, age, key and who has to act, and the counts agree', async () => {
    const { service } = await startApp({ options: { backend: await newBackend() } });
    expect(await service.stats()).toMatchObject({ unknown: 0, oldestUnknownMs: 0, handlers: [] });
    await leaveUnknown(service, { scope: 'pay', key: 'a' });
    await leaveUnknown(service, { scope: 'pay', key: 'b' });
    await service.run({ scope: 'pay', key: 'done' }, () => 1);
    await service
      .run({ scope: 'mail', key: 'a', steps: true }, ({ step }) => step('x', () => 1).then(fail))
      .catch(() => undefined);
    const found = async (filter) =>
      (await service.listUnknown(filter)).records.map((it) => `${it.handler} ${it.key}`).sort();

    expect(await found({ handler: 'pay' })).toEqual(['pay a', 'pay b']);
    expect(await found({ key: ' "a"' })).toEqual(['mail a', 'pay a']);
    expect(await found({ waitsFor: 'retry' })).toEqual(['mail a']);
    expect(await found({ olderThanMs: 600_000 })).toEqual([]);
    await eventually(async () => expect(await found({ olderThanMs: 20 })).toHaveLength(3));
    const stats = await service.stats();
    expect(stats).toMatchObject({
      unknown: 3,
      waitsFor: { operator: 2, retry: 1, recovery: 0 },
      handlers: [
        { handler: 'pay', unknown: 2, oldestUnknownMs: stats.oldestUnknownMs },
        { handler: 'mail', unknown: 1 },
      ],
    });
    expect(stats.oldestUnknownMs).toBeGreaterThanOrEqual(20);
  });

  test('a filtered walk gives each match once, though they are settled on the way', async () => {
    const backend = await newBackend();
    const { service } = await startApp({ options: { backend } });
    const keys = Array.from({ length: 300 }, (_, at) => `k${at}`);
    await Promise.all(keys.map((key, at) => crash(backend, { scope: `s${at % 10}`, key })));
    const seen: string[] = [];
    let cursor;
    do {
      const page = await service.listUnknown({ handler: 's3', limit: 4, cursor });
      expect(page.records.length).toBeLessThanOrEqual(4);
      for (const record of page.records) await service.resolve(record, { free: true });
      seen.push(...page.records.map(({ key }) => key));
      ({ cursor } = page);
    } while (cursor);
    expect(seen.sort()).toEqual(keys.filter((key) => key.endsWith('3')).sort());
  });

  test('a record that cannot be read is shown as such, and hides no other', async () => {
    const backend = await newBackend();
    const encryptionKeys = [randomBytes(32).toString('base64')];
    const sealing = await startApp({ options: { backend, encryptionKeys } });
    const { service } = await startApp({ options: { backend } });
    const named = (key: string) => ({ ...CALL, key });
    await leaveUnknown(sealing.service, named('sealed'));
    await sealing.service.run(named('finished'), () => 1);
    await crash(backend, named('damaged'), { label: '["service",' });
    await crash(backend, named('newer'), { version: 99, leaseMs: 1 });
    await leaveUnknown(service);

    await eventually(async () => {
      const { records } = await service.listUnknown();
      expect(records.map((it) => `${it.state}: ${it.unreadable}`).sort()).toEqual([
        expect.stringMatching(/^unknown: undefined/),
        expect.stringMatching(/^unreadable: Its label is damaged/),
        expect.stringMatching(/^unreadable: .* not in encryptionKeys/),
        expect.stringMatching(/^unreadable: .* It has format 99/),
      ]);
    });
    expect((await service.stats()).unknown).toBe(4);
    const inspect = async (key: string) => (await service.inspect(named(key)))!;
    for (const key of ['sealed', 'finished', 'damaged', 'newer']) {
      expect(await inspect(key)).toMatchObject({ key, state: 'unreadable' });
    }
    const resolve = async (key: string, how) => service.resolve(await inspect(key), how);
    await expect(resolve('newer', { erase: true })).rejects.toThrow('format 99');
    await expect(resolve('finished', { value: 2 })).rejects.toThrow('can only be erased');
    await resolve('finished', { erase: true });
    await resolve('damaged', { value: 2 });
    expect((await inspect('damaged')).result).toEqual({ value: 2 });
  });

  test('a record is found by its id, or without its kind', async () => {
    const shop = await startShop({ options: { backend: await newBackend() }, handler: fail });
    await shop.pay();
    const record = (await shop.service.inspect({ scope: '', key: 'k1' }))!;
    expect(record).toMatchObject({ kind: 'http', handler: 'POST /pay', state: 'unknown' });
    const { id, revision } = record;
    expect(await shop.service.inspect({ id })).toMatchObject({ kind: 'http', key: 'k1', revision });
    expect(await shop.service.inspect({ id: 'A'.repeat(43) })).toBeUndefined();
    await expect(shop.service.inspect({ id: 'k1' })).rejects.toThrow('43 characters');
    await expect(shop.service.inspect({ key: 'k1' } as any)).rejects.toThrow('listUnknown({ key');
    await shop.service.resolve({ scope: '', key: 'k1', revision }, { status: 201 });
    expect((await shop.pay()).status).toBe(201);
  });
}
