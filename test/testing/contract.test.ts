import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { backendContract } from 'nestjs-idempotency-keys/testing';

type Flaw = (sound: MemoryBackend) => Partial<IdempotencyBackend>;

const ownerOf = async (backend: MemoryBackend, id: string) => (await backend.read(id))?.owner ?? '';

function memoryWith(change: Flaw) {
  const sound = new MemoryBackend();
  return new Proxy(change(sound), {
    get: (changed, method) => changed[method] ?? sound[method].bind(sound),
  }) as IdempotencyBackend;
}

/** Each flaw, with words from the name of the check that must catch it. */
const FLAWS: [string, string, Flaw][] = [
  [
    'finishes without an owner check',
    'without the owner token',
    (sound) => ({
      finish: async (id, _, result) => sound.finish(id, await ownerOf(sound, id), result),
    }),
  ],
  [
    'releases without an owner check',
    'without the owner token',
    (sound) => ({ release: async (id) => sound.release(id, await ownerOf(sound, id)) }),
  ],
  [
    'renews without an owner check',
    'without the owner token',
    (sound) => ({ renew: async (id, _, ms) => sound.renew(id, await ownerOf(sound, id), ms) }),
  ],
  [
    'reads and then writes to claim',
    'many claims at once',
    (sound) => ({
      async claim(claim) {
        const live = await sound.read(claim.id);
        if (live) return live.owner === claim.owner ? undefined : live;
        await sound.claim(claim);
        return undefined;
      },
    }),
  ],
  [
    'does not recognise a repeat of a claim',
    'repeat of a claim',
    (sound) => ({ claim: async (claim) => (await sound.read(claim.id)) ?? sound.claim(claim) }),
  ],
  [
    'expires finished records early',
    'times far past|until ttlMs',
    (sound) => ({ claim: (claim) => sound.claim({ ...claim, ttlMs: 1 }) }),
  ],
  [
    'expires unfinished records with their lease',
    'lease runs out',
    (sound) => ({ claim: (claim) => sound.claim({ ...claim, keepMs: 1 }) }),
  ],
  [
    'never expires finished records',
    'an expired result',
    (sound) => ({ claim: (claim) => sound.claim({ ...claim, ttlMs: 1e9 }) }),
  ],
  ['refuses every finish', 'an expired result', () => ({ finish: async () => false })],
  [
    'takes over a record that has a lease',
    'with a lease: refuses',
    (sound) => ({
      async takeOver(id, from, to, ms) {
        await sound.renew(id, from, 0);
        return sound.takeOver(id, from, to, ms);
      },
    }),
  ],
  [
    'appends without an owner check',
    'without the owner token',
    (sound) => ({
      append: async (id, _, ...rest) => sound.append(id, await ownerOf(sound, id), ...rest),
    }),
  ],
  [
    'appends only once the lease has run out',
    'with a lease: append',
    (sound) => ({ append: (id, from, to, ms) => sound.takeOver(id, from, to, ms) }),
  ],
  [
    'adds the text of a repeated append again',
    'repeat of append',
    (sound) => ({
      async append(id, from, to, ms, text) {
        await sound.append(id, to, from, ms, '');
        return sound.append(id, from, to, ms, text);
      },
    }),
  ],
  [
    'ignores restartTtl',
    'restartTtl starts the TTL anew',
    (sound) => ({ finish: (id, owner, result) => sound.finish(id, owner, result) }),
  ],
  [
    "ignores a replacement's TTL",
    "replacement's ttlMs",
    (sound) => ({
      resolve: (id, revision, given) =>
        sound.resolve(id, revision, given && { ...given, ttlMs: 1e9 }),
    }),
  ],
  [
    'stores results as text',
    'byte for byte',
    (sound) => ({
      finish: (id, owner, result) => sound.finish(id, owner, Buffer.from(result.toString())),
    }),
  ],
  [
    'forgets the version',
    'newer format',
    (sound) => ({ claim: (claim) => sound.claim({ ...claim, version: 1 }) }),
  ],
  [
    'counts lapsedMs from the claim',
    'lapsedMs',
    (sound) => ({
      async read(id) {
        const record = await sound.read(id);
        return record && !record.result ? { ...record, lapsedMs: record.ageMs } : record;
      },
    }),
  ],
  [
    'pages by offset',
    'miss none',
    (sound) => ({
      async listLapsed(limit, cursor = '0') {
        const { records } = await sound.listLapsed(Infinity);
        const end = Number(cursor) + limit;
        return {
          records: records.slice(Number(cursor), end),
          cursor: end < records.length ? String(end) : undefined,
        };
      },
    }),
  ],
];

describe('MemoryBackend', () => {
  const backend = new MemoryBackend();
  for (const { name, run } of backendContract) test.concurrent(name, () => run(backend));
});

describe('the contract kit', () => {
  test.each(FLAWS)('fails a backend that %s', async (_, caughtBy, flaw) => {
    const broken = memoryWith(flaw);
    const checks = backendContract.filter(({ name }) => new RegExp(caughtBy).test(name));
    await expect(Promise.all(checks.map(({ run }) => run(broken)))).rejects.toMatchObject({
      code: 'ERR_ASSERTION',
    });
  });

  test('passes a backend that repeats its writes, even if the record has expired by then', async () => {
    const twice =
      (sound, method) =>
      async (...args) => {
        await sound[method](...args);
        await sleep(5);
        return sound[method](...args);
      };
    const methods = ['renew', 'append', 'takeOver', 'finish'];
    const backend = memoryWith((sound) =>
      Object.fromEntries(methods.map((method) => [method, twice(sound, method)])),
    );
    const outcomes = await Promise.allSettled(backendContract.map(({ run }) => run(backend)));
    expect(outcomes.filter(({ status }) => status === 'rejected')).toEqual([]);
  });

  test('leaves no record for an operator to find', async () => {
    const backend = new MemoryBackend();
    await Promise.all(backendContract.map(({ run }) => run(backend)));
    expect(await backend.listLapsed(10)).toEqual({ records: [] });
  });
});
