import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { IdempotencyStore } from '../../src/core/idempotency-store.js';

/** The rules as plainly as they can be written. It never frees anything. */
function plainModel(ttlMs) {
  const records = new Map();
  const live = (key, t) => (t < records.get(key)?.madeAt + ttlMs ? records.get(key) : undefined);
  return {
    begin(key, fingerprint, t) {
      const record = live(key, t);
      if (!record) records.set(key, { fingerprint, madeAt: t, done: false });
      if (!record) return 'run';
      if (record.fingerprint !== fingerprint) return 'conflict';
      return record.done ? record.response : 'wait';
    },
    finish(key, response, t) {
      if (live(key, t)?.done === false) Object.assign(records.get(key), { done: true, response });
    },
    release(key, t) {
      if (live(key, t)?.done === false) records.delete(key);
    },
  };
}

describe('IdempotencyStore', () => {
  it('runs, waits, replays and reports a conflict', () => {
    const store = new IdempotencyStore(60000);
    expect(store.begin('k1', 'pay 45', 0)).toBe('run');
    expect(store.begin('k1', 'pay 45', 100)).toBe('wait');
    store.finish('k1', '201 paid #7', 250);
    expect(store.begin('k1', 'pay 45', 300)).toBe('201 paid #7');
    expect(store.begin('k1', 'pay 99', 400)).toBe('conflict');
  });

  it('runs again from the moment of expiry, and after a release', () => {
    const store = new IdempotencyStore(1000);
    expect(store.begin('a', 'x', 0)).toBe('run');
    store.finish('a', '201 ok', 10);
    expect(store.begin('a', 'x', 999)).toBe('201 ok');
    expect(store.begin('a', 'x', 1000)).toBe('run');
    expect(store.begin('b', 'y', 1000)).toBe('run');
    store.release('b', 1005);
    expect(store.begin('b', 'y', 1006)).toBe('run');
  });

  it('is exact at the largest times', () => {
    const store = new IdempotencyStore(10 ** 9);
    store.begin('a', 'x', 10 ** 12 - 10 ** 9);
    expect(store.begin('a', 'x', 10 ** 12 - 1)).toBe('wait');
    expect(store.begin('a', 'x', 10 ** 12)).toBe('run');
  });

  it('answers as a plain model does, for any calls', () => {
    const call = fc.record({
      method: fc.constantFrom('begin', 'begin', 'finish', 'release'),
      key: fc.constantFrom('a', 'b', 'c', 'd', '', '__proto__'),
      text: fc.constantFrom('x', 'x', 'y', ''),
      stepMs: fc.constantFrom(0, 0, 0, 1, 1, 2, 9),
    });
    const calls = fc.array(call, { maxLength: 150, size: 'max' });
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 40 }), calls, (ttlMs, script) => {
        const [actual, expected] = [new IdempotencyStore(ttlMs), plainModel(ttlMs)].map((store) => {
          let t = 0;
          return script.map(({ method, key, text, stepMs }) => {
            t += stepMs;
            return method === 'release' ? store.release(key, t) : store[method](key, text, t);
          });
        });
        expect(actual).toEqual(expected);
      }),
      { seed: 20, numRuns: 500 },
    );
  });

  it.each(['run', 'wait', 'conflict'])('refuses the response %p and keeps the record', (word) => {
    const store = new IdempotencyStore(10);
    store.begin('a', 'x', 0);
    expect(() => store.finish('a', word, 1)).toThrow(`the response '${word}'`);
    expect(store.begin('a', 'x', 2)).toBe('wait');
  });

  it.each<any>([0, -1, 1.5, NaN, '60000', undefined])('refuses a ttlMs of %p', (ttlMs) => {
    expect(() => new IdempotencyStore(ttlMs)).toThrow('ttlMs must be a whole number');
  });

  it.each<any>([4, NaN, Infinity, '6', undefined])('refuses the time %p after 5', (t) => {
    const store = new IdempotencyStore(10);
    store.begin('a', 'x', 5);
    expect(() => store.begin('a', 'x', t)).toThrow('never decreases, so at least 5');
    expect(store.begin('a', 'x', 5)).toBe('wait');
  });

  it('refuses a key or a fingerprint that is not text', () => {
    const store = new IdempotencyStore(10);
    expect(() => store.begin(undefined as any, 'x', 0)).toThrow('key must be text');
    expect(() => store.begin('a', {} as any, 0)).toThrow('fingerprint must be text');
  });

  it('begins and releases one key again and again as fast as as many keys', () => {
    const store = new IdempotencyStore(10);
    for (let key = 0; key < 70_000; key++) store.begin(String(key), 'x', 0);
    const cpuTimeOf = (keyOf) => {
      const before = process.cpuUsage();
      for (let round = 0; round < 50_000; round++) {
        store.begin(keyOf(round), 'x', 0);
        store.release(keyOf(round), 0);
      }
      return process.cpuUsage(before).user;
    };
    expect(cpuTimeOf(() => 'retried')).toBeLessThan(5 * cpuTimeOf((round) => `new ${round}`));
  });

  it.each([
    ['expired', `store.begin('key' + i, 'x', i)`],
    ['released', `store.begin('key' + i, 'x', 0); store.release('key' + i, 0)`],
  ])('frees a million %s records without being asked for them again', async (_, step) => {
    const script = `
      import { IdempotencyStore } from './src/core/idempotency-store.ts';
      const store = new IdempotencyStore(1000);
      const heap = () => (gc(), process.memoryUsage().heapUsed);
      const before = heap();
      for (let i = 0; i < 1e6; i++) { ${step} }
      console.log(heap() - before, store.begin('last', 'x', 1e6));`;
    const flags = ['--expose-gc', '--import', 'tsx', '--input-type', 'module'];
    const { stdout } = await promisify(execFile)(process.execPath, [...flags, '-e', script]);
    expect(parseInt(stdout)).toBeLessThan(2_000_000);
  });
});
