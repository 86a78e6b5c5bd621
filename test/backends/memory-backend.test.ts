import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { PLATFORMS } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { startShop } from '../support/shop.js';

test('after a million short-lived keys the heap shrinks back by itself', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [
    '--expose-gc',
    '--import',
    'tsx',
    'test/backends/million-keys.ts',
  ]);
  const { runs, heldAtMost, grewByBytes } = JSON.parse(stdout);
  expect(runs).toBe(1_000_000);
  expect(heldAtMost).toBeGreaterThan(1000);
  expect(grewByBytes).toBeLessThan(5_000_000);
}, 240_000);

describe.each(PLATFORMS)('on %s', (platform) => {
  test('expired records go without being asked for', async () => {
    const backend = new MemoryBackend();
    const shop = await startShop({ platform, options: { backend }, route: { ttlMs: 1 } });
    await shop.service.run({ scope: 'lasting', key: 1 }, () => 1);
    for (let key = 0; key < 20; key++) await shop.pay({ key: String(key) });
    await eventually(() => expect(backend.size).toBe(1));
  });

  test('a full backend refuses new keys and drops no live record', async () => {
    const shop = await startShop({
      platform,
      options: { backend: new MemoryBackend({ maxBytes: 5000 }) },
    });
    const running: any = await shop.service.begin({ scope: 'slow', key: 1 });
    const payAll = async () => {
      const answers: any[] = [];
      for (let key = 0; key < 30; key++) answers.push(await shop.pay({ key: String(key) }));
      return answers;
    };
    const first = await payAll();
    const accepted = first.filter((answer) => answer.status === 200).length;
    expect(accepted).toBeGreaterThan(3);
    expect(first.at(-1)).toMatchObject({
      status: 503,
      code: 'STORE_UNAVAILABLE',
      headers: { 'retry-after': '1' },
    });
    expect(shop.logged).toEqual([expect.stringContaining('Raise maxBytes')]);

    await shop.service.finish(running.attempt, 'x'.repeat(9000));
    expect(await shop.service.run({ scope: 'slow', key: 1 }, () => '')).toHaveLength(9000);
    expect((await payAll()).map((answer) => answer.text)).toEqual(
      first.map((answer) => answer.text),
    );
    expect(shop.runs).toBe(accepted);
  });

  test('a full backend takes new keys again once records expire', async () => {
    const shop = await startShop({
      platform,
      options: { backend: new MemoryBackend({ maxBytes: 1 }), ttlMs: 1 },
    });
    const { attempt } = (await shop.service.begin({ scope: 'slow', key: 1 })) as any;
    expect((await shop.pay()).status).toBe(503);
    await shop.service.finish(attempt);
    await eventually(async () => expect((await shop.pay()).status).toBe(200));
  });
});

test('a subclass can move the time', async () => {
  let time = 0;
  class MovedBackend extends MemoryBackend {
    protected override now = () => time;
  }
  const backend = new MovedBackend();
  const times = { leaseMs: 100, ttlMs: 500, keepMs: 500 };
  await backend.claim({ id: 'a', owner: 'b', version: 2, fingerprint: '', label: '', ...times });
  time = 130;
  expect(await backend.read('a')).toMatchObject({ leaseHeld: false, ageMs: 130, lapsedMs: 30 });
  time = 500;
  expect(await backend.read('a')).toBeUndefined();
  await backend.stop();
});

test('a wrong option is named', () => {
  expect(() => new MemoryBackend({ maxBytes: '1gb' as any })).toThrow(
    /maxBytes must be a whole number of bytes/,
  );
});

test('a cursor that it did not give is refused, not answered with an empty page', async () => {
  await expect(new MemoryBackend().listLapsed(10, 'page 2')).rejects.toThrow('previous page');
});

describe('with many records', () => {
  const TIMES = { leaseMs: 0, ttlMs: 600_000, keepMs: 600_000 };
  const claimOf = (id: string, owner = 'first') => ({
    id,
    owner,
    version: 1,
    fingerprint: id,
    label: '',
    ...TIMES,
  });

  async function filled(count: number) {
    const backend = new MemoryBackend();
    for (let at = 0; at < count; at++) await backend.claim(claimOf(String(at)));
    await backend.stop();
    return backend;
  }

  async function cpuTimeOf(job: () => Promise<unknown>) {
    const before = process.cpuUsage();
    await job();
    return process.cpuUsage(before).user;
  }

  test('claiming and freeing one key again and again costs no more than as many keys', async () => {
    const backend = await filled(70_000);
    const rounds = (idOf) => async () => {
      for (let round = 0; round < 50_000; round++) {
        await backend.claim(claimOf(idOf(round)));
        await backend.release(idOf(round), 'first');
      }
    };
    const oneKey = await cpuTimeOf(rounds(() => 'retried'));
    expect(oneKey).toBeLessThan(5 * (await cpuTimeOf(rounds((round) => `new ${round}`))));
    await backend.stop();
  });

  test('a walk in small pages costs little more than one large page', async () => {
    const backend = await filled(100_000);
    const walk = (limit: number) => async () => {
      let cursor: string | undefined;
      do ({ cursor } = await backend.listLapsed(limit, cursor));
      while (cursor);
    };
    expect(await cpuTimeOf(walk(20))).toBeLessThan(10 * (await cpuTimeOf(walk(Infinity))));
  });

  test('a page is the same when it is asked for again, or after another walk', async () => {
    const backend = await filled(5);
    const idsAfter = async (cursor?: string) =>
      (await backend.listLapsed(3, cursor)).records.map(({ fingerprint }) => fingerprint).join();
    const { cursor } = await backend.listLapsed(3);
    expect([await idsAfter(cursor), await idsAfter(cursor)]).toEqual(['3,4', '3,4']);
    await backend.listLapsed(1);
    expect(await idsAfter(cursor)).toBe('3,4');
  });

  test('expired records go although more live ones than one batch come before them', async () => {
    const backend = await filled(30_000);
    await backend.claim({ ...claimOf('brief'), ttlMs: 1, keepMs: 1 });
    await eventually(() => expect(backend.size).toBe(30_000));
    await backend.stop();
  });
});
