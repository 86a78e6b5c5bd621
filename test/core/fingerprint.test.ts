import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import { runInNewContext } from 'node:vm';
import { describe, expect, test } from '@jest/globals';
import { transformSync } from 'esbuild';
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

test('a long list of rows is hashed as the same rows would be one by one', () => {
  // An instance has the fingerprint of its fields, and shares no work with its neighbours.
  class Row {}
  const key = fc.constantFrom('id', 'a', 'é', '\ud800', '', '7', 'k'.repeat(48), 'k'.repeat(49));
  const row = fc.dictionary(key, fc.option(plainData, { nil: undefined }), { maxKeys: 5 });
  const shapes = fc.array(row, { minLength: 1, maxLength: 20, size: 'max' });
  fc.assert(
    fc.property(shapes, fc.constantFrom(16, 100, 4000), (some, length) => {
      const rows = Array.from({ length }, (_, at) => some[at % some.length]);
      const instances = rows.map((each) => Object.assign(new Row(), each));
      expect(fingerprint(rows)).toBe(fingerprint(instances));
    }),
    { seed: 1, numRuns: 60 },
  );
});

test('a row of a long list keeps each value under its key when a getter deletes a field', () => {
  const rowsWith = (row) => [...Array.from({ length: 16 }, () => 0), row];
  const row: any = {
    get amount() {
      delete row.cents;
      return 5;
    },
    cents: 500,
    fee: 1,
  };
  expect(fingerprint(rowsWith(row))).toBe(fingerprint(rowsWith({ amount: 5, fee: 1 })));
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
  ['Tip, whose state may be private', new Tip()],
  ['Opaque, whose state may be private', new Opaque()],
  ['refers to itself', cyclic],
])('content that it cannot see is refused, not ignored: %s', (name, value) => {
  expect(() => fingerprint({ value })).toThrow(name);
});

const PRIVATE_STATE = {
  'a getter': 'get cents() { return this.#cents }',
  'a getter of a nested value': 'get total() { return { cents: [this.#cents] } }',
  'a method': 'format() { return `${this.#cents} ${this.currency}` }',
  'an iterator': '*[Symbol.iterator]() { yield this.#cents }',
  'a static method': 'static centsOf(price) { return price.#cents }',
};

describe.each(['es2022', 'es2020'])('a private field compiled for %s', (target) => {
  test.each(Object.entries(PRIVATE_STATE))('is refused if %s can read it', (_name, member) => {
    const source = `class Price {
      currency = 'EUR';
      #cents;
      constructor(cents) { this.#cents = cents }
      ${member}
    }`;
    const Price = runInNewContext(`${transformSync(source, { target }).code}; Price`);
    class Discount extends Price {}
    for (const type of [Price, Discount]) {
      expect(() => fingerprint([new type(45)])).toThrow(/may be private.*toJSON\(\).*spread/);
    }
  });
});

test('state in a WeakMap, a closure or under a symbol is refused', () => {
  const cents = new WeakMap();
  class Price {
    currency = 'EUR';
    get cents() {
      return cents.get(this);
    }
  }
  class Bare {
    currency = 'EUR';
  }
  const inWeakMap = new Price();
  cents.set(inWeakMap, 45);
  for (const payload of [
    inWeakMap,
    Object.defineProperty(new Bare(), 'cents', { get: () => 45 }),
    Object.assign(new Bare(), { [Symbol('cents')]: 45 }),
  ]) {
    expect(() => fingerprint(payload)).toThrow('whose state may be private');
  }
});

test('a DTO passes as its fields, with getters that derive from them and with plugin metadata', () => {
  class Line {
    cents = 45;
    count = 2;
    declare tags: string[];
    declare cached: number;
    static _OPENAPI_METADATA_FACTORY() {
      return {};
    }
    get total() {
      return (this.cached ??= this.cents * this.count);
    }
    get summary() {
      return { of: [this.count], average: Number.NaN };
    }
    get firstTag() {
      return this.tags[0];
    }
  }
  class GiftLine extends Line {}
  expect(fingerprint(new GiftLine())).toBe(fingerprint({ cents: 45, count: 2 }));
});

test('a class with methods passes once it has a toJSON()', () => {
  class Price {
    #cents = 45;
    toJSON() {
      return { cents: this.#cents };
    }
  }
  expect(fingerprint(new Price())).toBe(fingerprint({ cents: 45 }));
});

test('a negative depth allows as many more levels, and leaves the digest as it is', () => {
  const nested = (levels) => (levels === 0 ? 1 : [nested(levels - 1)]);
  expect(fingerprint(nested(200), -1)).toBe(fingerprint(nested(200)));
  expect(() => fingerprint(nested(201))).toThrow('levels deep');
  expect(() => fingerprint(nested(201), -1)).not.toThrow();
});
