import { randomBytes } from 'node:crypto';
import { expect, jest, test } from '@jest/globals';
import { RedisBackend } from 'nestjs-idempotency-keys/redis';
import { FORMAT_VERSION, NothingWritten } from '../../../src/core/backend.js';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { freePort } from '../../support/programs.js';
import { closeClients, DRIVERS } from '../../support/redis-clients.js';
import {
  INSTALL_REDIS,
  INSTALL_VALKEY,
  REDIS_SERVER,
  VALKEY_SERVER,
} from '../../support/redis-server.js';
import { startProxy } from '../../support/tcp-proxy.js';
import { makeBusy, newClaim } from './claims.js';
import { open, RESULT, stops } from './open.js';

async function walk(backend: RedisBackend, limit = 1000) {
  const records: any[] = [];
  let cursor: string | undefined;
  do {
    const page = await backend.listLapsed(limit, cursor);
    records.push(...page.records);
    cursor = page.cursor;
  } while (cursor);
  return records;
}

const many = <T>(length: number, make: () => T) => Promise.all(Array.from({ length }, make));

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend', () => {
  test.each(['ioredis 6', 'node-redis 6'])(
    'takes two round trips for a fresh key and one for a replay, with %s',
    async (driver) => {
      const { server } = await open();
      const proxy = await startProxy(server.port);
      stops.push(() => proxy.close());
      const client = await DRIVERS[driver].single(`redis://127.0.0.1:${proxy.port}`);
      const backend = new RedisBackend({ client });
      await backend.claim(newClaim());

      const before = proxy.requests;
      const claim = newClaim();
      await backend.claim(claim);
      await backend.finish(claim.id, claim.owner, RESULT);
      expect(proxy.requests - before).toBe(2);
      await backend.claim(newClaim({ id: claim.id }));
      expect(proxy.requests - before).toBe(3);
    },
  );

  test('sends the calls of one turn in one script while it is busy', async () => {
    const { backend, stat, finished } = await open();
    await makeBusy(backend);
    const before = await stat('cmdstat_evalsha:calls=');
    await many(50, () => finished());
    expect((await stat('cmdstat_evalsha:calls=')) - before).toBe(2);
  });

  test('sends half of the calls under way without waiting for the rest', async () => {
    const { client, backend } = await open();
    const eightReads = () => many(8, () => backend.read(newClaim().id));
    await eightReads();
    const sent = jest.spyOn(client, 'evalshaBuffer');
    await eightReads();
    expect(sent).toHaveBeenCalledTimes(2);
  });

  test('sends a call at once while calls come one at a time', async () => {
    const { client, backend, finished } = await open();
    await makeBusy(backend);
    for (let round = 0; round < 30; round++) await finished();
    const sent = jest.spyOn(client, 'evalshaBuffer');
    const granted = backend.claim(newClaim());
    expect(sent).toHaveBeenCalledTimes(1);
    await granted;
  });

  test('changes the index in a few steps for a whole batch, and misses no entry', async () => {
    const { server, backend, stat } = await open();
    await makeBusy(backend);
    await server.command('CONFIG', 'RESETSTAT');
    const claims = Array.from({ length: 60 }, () => newClaim({ leaseMs: 1 }));
    await Promise.all(claims.map((claim) => backend.claim(claim)));
    await Promise.all(claims.slice(10).map(({ id, owner }) => backend.finish(id, owner, RESULT)));
    expect(await stat('cmdstat_zadd:calls=')).toBe(2);
    expect(await stat('cmdstat_zrem:calls=')).toBeLessThanOrEqual(3);
    const [index] = await server.command('KEYS', '*unfinished');
    expect(await server.command('ZCARD', index)).toBe(10);
    await eventually(async () => expect(await walk(backend)).toHaveLength(10));
  });

  test('tells fresh, repeated and taken keys apart within one batch', async () => {
    const { backend, finished } = await open();
    const done = await finished();
    await makeBusy(backend);
    const [first, second, third] = [newClaim(), newClaim(), newClaim()];
    const batch = [
      first,
      newClaim({ id: first.id }),
      second,
      second,
      third,
      newClaim({ id: done.id }),
    ];
    expect(await Promise.all(batch.map((claim) => backend.claim(claim)))).toEqual([
      undefined,
      expect.objectContaining({ owner: first.owner, leaseHeld: true }),
      undefined,
      undefined,
      undefined,
      expect.objectContaining({ owner: done.owner, result: RESULT }),
    ]);
  });

  test('makes no record that the index cannot take', async () => {
    const { server, backend } = await open();
    await makeBusy(backend);
    await server.command('ACL', 'SETUSER', 'default', '-zadd');
    const outcomes = await many(3, () => backend.claim(newClaim()).catch((error) => error));
    expect(outcomes).toEqual(Array(3).fill(expect.any(NothingWritten)));
    expect(await server.command('DBSIZE')).toBe(0);
  });

  test('removes the entry of a format 1 record from the index of its own bucket', async () => {
    const { server, backend } = await open();
    const [saved, released] = ['x', 'y'].map((bucket) =>
      newClaim({ id: bucket + newClaim().id.slice(1), version: 1 }),
    );
    await Promise.all([backend.claim(saved!), backend.claim(released!)]);
    expect(await server.command('KEYS', '*unfinished')).toHaveLength(2);
    await Promise.all([
      backend.finish(saved!.id, saved!.owner, RESULT),
      backend.release(released!.id, released!.owner),
    ]);
    expect(await server.command('KEYS', '*unfinished')).toEqual([]);
  });

  test('changes a long record in place, without reading its label', async () => {
    const { server, backend, stat } = await open();
    const { id, label } = newClaim();
    const long = 'x'.repeat(300_000);
    await backend.claim(newClaim({ id, owner: 'a', label: long }));
    await server.command('CONFIG', 'RESETSTAT');
    await backend.append(id, 'a', 'b', 60_000, label);
    await backend.renew(id, 'b', 0);
    await backend.takeOver(id, 'b', 'c', 60_000);
    expect([await stat('cmdstat_get:calls='), await stat('cmdstat_set:calls=')]).toEqual([0, 0]);
    expect(await backend.read(id)).toMatchObject({ owner: 'c', label: long + label });
  });

  test('grants no claim on a key that holds an empty string', async () => {
    const { server, backend, keyOf, finished } = await open();
    const { id } = await finished();
    await server.command('SET', await keyOf({ id }), '');
    await expect(backend.claim(newClaim({ id }))).rejects.toThrow('holds no idempotency record');
  });

  test.each(['ioredis 6', 'node-redis 6'])(
    'grants no claim while the app has a MULTI open on the client, with %s',
    async (driver) => {
      const { client, backend, finished } = await open(undefined, driver);
      const { id } = await finished();
      await (client.call ? client.multi({ pipeline: false }) : client.sendCommand(['MULTI']));
      const error = await backend.claim(newClaim({ id })).catch((reason) => reason);
      expect(error?.message).toContain('MULTI');
      expect(error).not.toBeInstanceOf(NothingWritten);
    },
  );

  test('fails only the call whose key holds something else', async () => {
    const { server, backend, keyOf, finished } = await open();
    const [list, text, sound] = await many(3, () => finished());
    const listKey = await keyOf(list!);
    await server.command('DEL', listKey);
    await server.command('RPUSH', listKey, 'x');
    await server.command('SET', await keyOf(text!), '\x01?');
    await makeBusy(backend);
    const ids = [list!.id, text!.id, sound!.id, newClaim().id];
    expect(
      await Promise.allSettled(ids.map((id) => backend.claim(newClaim({ id })))),
    ).toMatchObject([
      { reason: { message: expect.stringContaining('WRONGTYPE') } },
      { status: 'rejected' },
      { value: { result: RESULT } },
      { status: 'fulfilled', value: undefined },
    ]);
  });

  test.each(['ioredis 6', 'node-redis 6'])(
    'goes on after the server has lost its scripts, with %s',
    async (driver) => {
      const { server, backend, finished } = await open({}, driver);
      const { id } = await finished();
      await server.command('SCRIPT', 'FLUSH');
      expect(await backend.claim(newClaim({ id }))).toMatchObject({ result: RESULT });
    },
  );

  test.each(['ioredis 5', 'ioredis 6', 'node-redis 6'])(
    'puts every key under the prefix of %s and its own',
    async (driver) => {
      const { server, client } = await open({}, driver, { keyPrefix: 'shop:' });
      const backend = new RedisBackend({ client, keyPrefix: 'pay*:' });
      const [lapsed, large] = [newClaim({ leaseMs: 1 }), newClaim()];
      await Promise.all([backend.claim(lapsed), backend.claim(large)]);
      await backend.finish(large.id, large.owner, randomBytes(200_000));
      expect(await server.command('KEYS', '*')).toEqual(
        Array(3).fill(expect.stringMatching(/^shop:pay\*:\{/)),
      );
      await eventually(async () => expect(await walk(backend)).toHaveLength(1));
      expect(await walk(new RedisBackend({ client }))).toEqual([]);
    },
  );

  test('reports a newer format whatever its layout, and never changes it', async () => {
    const { server, client, backend, keyOf } = await open();
    const { id, owner } = newClaim();
    await backend.claim(newClaim({ id, owner }));
    const key = await keyOf({ id });
    const ours: Buffer = await client.getBuffer(key);
    const version = FORMAT_VERSION + 1;
    for (const newer of [
      Buffer.of(version),
      Buffer.concat([Buffer.of(version), ours.subarray(1)]),
    ]) {
      await client.set(key, newer);
      expect(await backend.claim(newClaim({ id, owner }))).toMatchObject({ version });
      expect(await walk(backend)).toMatchObject([{ version }]);
      const writes = [
        backend.renew(id, owner, 0),
        backend.append(id, owner, 'next', 1000, 'more'),
        backend.finish(id, owner, RESULT),
        backend.takeOver(id, owner, 'next', 1000),
        backend.resolve(id, { owner, finished: false }),
        backend.release(id, owner),
      ];
      expect(await Promise.all(writes)).not.toContain(true);
      expect(await client.getBuffer(key)).toEqual(newer);
      expect(await server.command('PTTL', key)).toBe(-1);
    }
  });

  test('keeps a small reply in one key of at most 440 bytes', async () => {
    const { server, stat, finished } = await open({ config: ['appendonly no'] });
    const reply = `r[201,{"content-type":"application/json; charset=utf-8"}]\n${'x'.repeat(100)}`;
    await finished();
    const before = await stat('used_memory:');
    await many(20_000, () => finished(Buffer.from(reply)));
    await closeClients();
    expect(await server.command('DBSIZE')).toBe(20_001);
    expect(((await stat('used_memory:')) - before) / 20_000).toBeLessThan(440);
  });

  test('leaves no key behind for a large result, saved or refused', async () => {
    const { server, backend, finished } = await open();
    const large = randomBytes(300_000);
    const { id, owner } = await finished(large);
    expect(await backend.finish(id, owner, large)).toBe(true);
    expect(await backend.finish(id, 'other', large)).toBe(false);
    expect(await server.command('DBSIZE')).toBe(1);
  });

  test('keeps one copy of a large result whose save fails again and again', async () => {
    const { server, backend } = await open();
    const [claim, large] = [newClaim(), randomBytes(300_000)];
    const finish = () => backend.finish(claim.id, claim.owner, large);
    await backend.claim(claim);
    await server.command('ACL', 'SETUSER', 'default', '-evalsha');
    for (let round = 0; round < 3; round++) await expect(finish()).rejects.toThrow('NOPERM');
    await server.command('ACL', 'SETUSER', 'default', '+evalsha');
    expect(await finish()).toBe(true);
    expect(await server.command('DBSIZE')).toBe(1);
  });

  test('gives a large result although the client reads from a replica that lags', async () => {
    const { client, finished } = await open();
    const lagging = await open();
    const large = randomBytes(300_000);
    const { id } = await finished(large);
    client.getBuffer = (key) => lagging.client.getBuffer(key);
    const record = await new RedisBackend({ client }).claim(newClaim({ id }));
    expect(record?.result?.equals(large)).toBe(true);
  });

  test('lets ioredis see that its server has become a replica', async () => {
    const seen: string[] = [];
    const reconnectOnError = ({ message }) => void seen.push(message);
    const { server, backend } = await open({}, 'ioredis 6', { reconnectOnError });
    await server.command('REPLICAOF', '127.0.0.1', await freePort());
    await expect(backend.claim(newClaim())).rejects.toThrow(/^READONLY/);
    expect(seen.at(-1)).toMatch(/^READONLY/);
  });

  test('puts no result on the error of a failed save', async () => {
    const { server, backend } = await open();
    const { id, owner } = newClaim();
    await backend.claim(newClaim({ id, owner }));
    await server.command('REPLICAOF', '127.0.0.1', await freePort());
    for (const result of [RESULT, Buffer.alloc(200_000)]) {
      const error = await backend.finish(id, owner, result).catch((failure) => failure);
      expect(error.message).toMatch(/^READONLY/);
      expect(JSON.stringify(error)).not.toContain('Buffer');
    }
  });

  test('drops the index entries of expired records while the index stays in use', async () => {
    const { server, backend } = await open();
    const inOneBucket = (given?) => newClaim({ id: `A${newClaim().id.slice(1)}`, ...given });
    await backend.claim(inOneBucket());
    await many(300, () => backend.claim(inOneBucket({ leaseMs: 200, ttlMs: 200, keepMs: 200 })));
    const [index] = await server.command('KEYS', '*unfinished');
    await eventually(async () => {
      const claim = inOneBucket();
      await backend.claim(claim);
      await backend.release(claim.id, claim.owner);
      expect(await server.command('ZCARD', index)).toBe(1);
    });
  });

  test('leaves nothing when its unfinished records have expired', async () => {
    const { server, backend } = await open();
    await many(300, () => backend.claim(newClaim({ leaseMs: 200, ttlMs: 200, keepMs: 200 })));
    await eventually(async () => expect(await server.command('DBSIZE')).toBe(0));
  });

  test('lists each lapsed record once, without a look at the finished ones', async () => {
    const { server, backend, stat, finished } = await open();
    await many(5000, () => finished());
    await many(10_000, () => backend.claim(newClaim({ leaseMs: 1 })));
    await many(5000, () => backend.claim(newClaim()));
    await server.command('CONFIG', 'RESETSTAT');
    const owners = (await walk(backend, 100)).map(({ owner }) => owner);
    expect([owners.length, new Set(owners).size]).toEqual([10_000, 10_000]);
    expect(await stat('cmdstat_getrange:calls=')).toBeLessThan(20_000);
  });

  test('lists a record once that was deleted by hand and claimed again', async () => {
    const { server, backend, keyOf } = await open();
    const claim = newClaim();
    await backend.claim(claim);
    await server.command('DEL', await keyOf(claim));
    await backend.claim({ ...claim, keepMs: 2 * claim.keepMs });
    await backend.renew(claim.id, claim.owner, 0);
    expect(await walk(backend)).toHaveLength(1);
  });

  test('refuses a cursor that it did not give', async () => {
    const { backend } = await open();
    await expect(backend.listLapsed(10, 'page 2')).rejects.toThrow('from the previous page');
  });
});

for (const [name, program, install] of [
  ['Redis', REDIS_SERVER, INSTALL_REDIS],
  ['Valkey', VALKEY_SERVER, INSTALL_VALKEY],
] as const) {
  describeWith(program, install)(`RedisBackend on a full ${name}`, () => {
    test('refuses new keys, and still replays, renews, appends, saves and releases', async () => {
      const { server, backend, finished } = await open({ program });
      const done = await finished();
      const [renewed, saved, released] = [newClaim(), newClaim(), newClaim()];
      await Promise.all([renewed, saved, released].map((claim) => backend.claim(claim)));
      await server.command('CONFIG', 'SET', 'maxmemory', 1);
      await server.command('SCRIPT', 'FLUSH');

      expect(await backend.renew(renewed.id, renewed.owner, 60_000)).toBe(true);
      expect(await backend.append(renewed.id, renewed.owner, 'next', 0, 'more')).toBe(true);
      expect(await backend.finish(saved.id, saved.owner, RESULT)).toBe(true);
      await makeBusy(backend);
      const fresh = newClaim();
      const batch = [
        backend.release(released.id, released.owner),
        backend.claim(fresh),
        backend.claim(newClaim({ id: done.id })),
      ];
      expect(await Promise.allSettled(batch)).toMatchObject([
        { value: true },
        { reason: { message: expect.stringContaining('OOM') } },
        { value: { result: RESULT } },
      ]);
      expect(await backend.read(fresh.id)).toBeUndefined();
    });
  });
}
