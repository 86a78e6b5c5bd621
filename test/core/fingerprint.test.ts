import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { fingerprint } from '../../src/core/format/fingerprint.js';
import { plainData } from '../support/plain-data.js';

/** An equal value that was built in the opposite order. */
function mirrored(value) {
  const entries = (pairs) => pairs.reverse().map(([key, member]) => [key, mirrored(member)]);
  if (Array.isArray(value)) return value.map(mirrored);
  if (value instanceof Map) return new Map(entries([...value]));
  if (value instanceof Set) return new Set([...value].reverse());
  const isPlain = value !== null && Object.getPrototypeOf(value) === Object.prototype;
  return isPlain ? Object.fromEntries(entries(Object.entries(value))) : value;
}

test('fingerprints are equal exactly when payloads are', () => {
  const values = fc.sample(plainData, { seed: 1, numRuns: 20_000 });
  const firstWith = new Map();
  const wrong: unknown[] = [];
  for (const value of values) {
    const print = fingerprint(value);
    if (!firstWith.has(print)) firstWith.set(print, value);
    const collides = !isDeepStrictEqual(firstWith.get(print), value);
    if (collides || fingerprint(mirrored(value)) !== print) wrong.push(value);
  }
  expect(wrong).toEqual([]);
  expect(firstWith.size).toBeGreaterThan(3000);
});

test('the order of keys does not count in a wide object either', () => {
  const wide = Object.fromEntries(
    Array.from({ length: 500 }, (_, index) => [`k${(index * 7919) % 503}`, index]),
  );
  expect(fingerprint(mirrored(wide))).toBe(fingerprint(wide));
});

test('values cannot run together', () => {
  const lookalikes = [
    [['a'], 'b'],
    [['a', 'b']],
    ['ab'],
    ['a', 'b'],
    { a: 'b' },
    { a: { b: 1 }, c: 1 },
    { a: { b: 1, c: 1 } },
    [undefined],
    [null],
    [],
  ];
  expect(new Set(lookalikes.map((value) => fingerprint(value))).size).toBe(lookalikes.length);
});

test('a class, a missing prototype, an undefined member and the sign of zero do not count', () => {
  class Order {
    amount = 0;
  }
  const equals = [
    new Order(),
    Object.assign(Object.create(null), { amount: -0 }),
    { amount: 0, tip: undefined },
    { toJSON: () => ({ amount: 0 }) },
  ];
  expect(equals.map((value) => fingerprint(value))).toEqual(
    equals.map(() => fingerprint({ amount: 0 })),
  );
});

test('a getter may take a fingerprint of its own', () => {
  const inner = fingerprint('inner');
  expect(
    fingerprint({
      a: 1,
      get b() {
        return fingerprint('inner');
      },
    }),
  ).toBe(fingerprint({ a: 1, b: inner }));
});

test('a payload larger than the buffer is hashed as the format says', () => {
  const head = (tag: number, count: number) =>
    Buffer.concat([Buffer.from([tag]), Buffer.from(Uint32Array.of(count).buffer)]);
  const texts = [
    ...Array.from({ length: 30_000 }, (_, index) => `item ${index}`),
    'x'.repeat(300_000),
    'é'.repeat(70_000),
    'end',
  ];
  const expected = createHash('sha256').update(head(11, texts.length));
  for (const text of texts) {
    const ascii = !text.includes('é');
    expected.update(head(ascii ? 7 : 8, text.length)).update(text, ascii ? 'latin1' : 'utf16le');
  }
  expect(fingerprint(texts)).toBe(expected.digest('base64url'));
});

class Money {
  currency = 'EUR';
  readonly #cents = 45;
  get cents() {
    return this.#cents;
  }
}
class Tip extends Money {}
class Opaque {
  get cents() {
    return 45;
  }
}

const cyclic = new Map();
cyclic.set('self', cyclic);

test.each([
  ['function', () => 1],
  ['symbol', Symbol()],
  ['RegExp', /a/],
  ['URLSearchParams', new URLSearchParams('a=1')],
  ['Promise', Promise.resolve()],
  ['Float64Array', new Float64Array(1)],
  ['Stream', Readable.from([])],
  ['Tip, whose state is private', new Tip()],
  ['Opaque, whose state is private', new Opaque()],
  ['refers to itself', cyclic],
])('content that it cannot see is refused, not ignored: %s', (name, value) => {
  expect(() => fingerprint({ value })).toThrow(name);
});

test('private state is refused beside public state too, also in a subclass', () => {
  class Price {
    currency = 'EUR';
    #cents = 45;
    format() {
      return `${this.#cents} ${this.currency}`;
    }
  }
  class Discount extends Price {}
  for (const payload of [new Price(), new Discount(), new Price()]) {
    expect(() => fingerprint(payload)).toThrow('whose state is private');
  }
});
