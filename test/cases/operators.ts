import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import type { IdempotencyService } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import type { OpenShop } from '../support/shop.js';

const call = { scope: 'payout', key: 'p1' };
const CHANGED = { code: 'IDEMPOTENCY_RECORD_CHANGED' };
const crash = () => Promise.reject(new Error('lost the provider'));

/** An attempt that hangs past maxRunMs, and its record once that shows as unknown. */
async function hung(service: IdempotencyService) {
  const { attempt } = (await service.begin({ ...call, leaseMs: 60, maxRunMs: 1 })) as any;
  if (!attempt.signal.aborted) await once(attempt.signal, 'abort');
  const record = await eventually(async () => {
    const report = (await service.inspect(call))!;
    expect(report.state).toBe('unknown');
    return report;
  });
  return { attempt, record };
}

export function operatorCases(open: OpenShop) {
  test.each(['"k1"', ' k1\n'])('inspect() finds a key as it was copied: %j', async (key) => {
    const shop = await open();
    await shop.pay();
    expect(await shop.service.inspect({ kind: 'http', scope: '', key })).toMatchObject({
      key: 'k1',
    });
  });

  test('a value that cannot be stored is refused, and the record stays unknown', async () => {
    const { service } = await open();
    await service.run(call, crash).catch(() => undefined);
    await expect(
      service.resolve((await service.inspect(call))!, { value: { crash } }),
    ).rejects.toThrow('IdempotencyService.resolve(): the value holds a value of type function');
    expect((await service.inspect(call))?.state).toBe('unknown');
  });

  test('an operator finds the charge by its derived key, and gives the reply', async () => {
    let charged;
    const shop = await open({
      handler: ({ attempt }) => ((charged = attempt.deriveKey('charge')), crash()),
    });
    await shop.pay();
    const [stuck] = (await shop.service.listUnknown()).records;
    expect([stuck!.deriveKey('charge'), stuck!.ageMs]).toEqual([charged, expect.any(Number)]);

    const headers = { Location: '/orders/1', 'Set-Cookie': 'a=b' };
    await shop.service.resolve(JSON.parse(JSON.stringify(stuck)), {
      status: 201,
      headers,
      body: { id: 1 },
    });
    const retry = await shop.pay();
    expect(retry).toMatchObject({
      status: 201,
      replayed: true,
      json: { id: 1 },
      headers: { location: '/orders/1' },
    });
    expect(retry.headers).not.toHaveProperty('set-cookie');
    expect([(await shop.pay({ body: {} })).status, shop.runs]).toEqual([422, 1]);
    expect((await shop.service.listUnknown()).records).toEqual([]);
  });

  test('a wrong resolution is named and changes nothing', async () => {
    const shop = await open({ handler: crash });
    await shop.pay();
    const [stuck] = (await shop.service.listUnknown()).records;
    const resolve = (resolution, record: any = stuck) => shop.service.resolve(record, resolution);
    await expect(resolve({ value: 1 })).rejects.toThrow(
      /takes { status, headers, body } or { free: true } or { erase: true }/,
    );
    await expect(resolve({ free: false })).rejects.toThrow(/takes { status/);
    await expect(resolve({ free: true, status: 200 })).rejects.toThrow(/no option 'free'/);
    await expect(resolve({ status: '201' })).rejects.toThrow(/status must be/);
    await expect(resolve({ status: 201, headers: { a: 'b\r\nc: d' } })).rejects.toThrow(
      /Invalid character/,
    );
    await expect(resolve({ free: true }, { ...stuck, revision: undefined })).rejects.toThrow(
      /revision/,
    );
    expect((await shop.pay()).code).toBe('OUTCOME_UNKNOWN');
  });

  test('freeing a record lets the retry run, and revokes the old owner', async () => {
    const { service } = await open();
    const { attempt, record } = await hung(service);
    await service.resolve(record, { free: true });
    await service.finish(attempt, 'stale');
    expect(await service.run(call, () => 'fresh')).toBe('fresh');
    await expect(service.resolve(record, { free: true })).rejects.toMatchObject(CHANGED);
  });

  test("a silent owner's late finish counts, and then the operator's view is stale", async () => {
    const { service } = await open();
    const { attempt, record } = await hung(service);
    await service.finish(attempt, 'late');
    await expect(service.resolve(record, { value: 'guess' })).rejects.toMatchObject(CHANGED);
    const finished = (await service.inspect(call))!;
    expect(finished).toMatchObject({ state: 'finished', result: { value: 'late' } });
    await expect(service.resolve(finished, { free: true })).rejects.toThrow(/has a result/);
  });

  test('running work cannot be resolved, and a result that was not kept can', async () => {
    const { service } = await open();
    expect(await service.inspect(call)).toBeUndefined();
    const { attempt } = (await service.begin(call)) as any;
    await expect(service.resolve((await service.inspect(call))!, { free: true })).rejects.toThrow(
      /is running/,
    );
    await service.finish(attempt, () => 'not data');
    const record = (await service.inspect(call))!;
    expect(record.state).toBe('not-kept');
    await service.resolve(record, { value: new Date(1) });
    await expect(service.resolve(record, { value: 2 })).rejects.toMatchObject(CHANGED);
    expect(await service.run(call, () => 'again')).toEqual(new Date(1));
  });

  test('unknown records come in full pages, each once, without the others', async () => {
    const { service } = await open();
    const keys = Array.from({ length: 25 }, (_, index) => `k${index + 10}`);
    await Promise.allSettled(
      keys.flatMap((key) => [
        service.run({ scope: 'a', key }, crash),
        service.run({ scope: 'b', key }, () => 1),
      ]),
    );
    const pages: string[][] = [];
    let cursor;
    do {
      const page = await service.listUnknown({ limit: 10, cursor });
      pages.push(page.records.map((record) => record.key));
      cursor = page.cursor;
    } while (cursor);
    expect(pages.map((page) => page.length)).toEqual([10, 10, 5]);
    expect(pages.flat().sort()).toEqual(keys);
  });

  test('an unknown record outlives its TTL until keepUnknownMs', async () => {
    const { service } = await open({ options: { ttlMs: 1, keepUnknownMs: 1200 } });
    const claimedBy = performance.now();
    await service.run(call, crash).catch(() => undefined);
    await eventually(() => service.run(call, () => 1));
    expect(performance.now() - claimedBy).toBeGreaterThan(1190);
  });
}
