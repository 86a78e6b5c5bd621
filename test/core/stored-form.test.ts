import { inspect } from 'node:util';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { decodeValue, encodeAndCopy, encodeValue } from '../../src/core/format/stored-form.js';
import { plainData } from '../support/plain-data.js';

test('plain data comes back as it went in', () => {
  fc.assert(
    fc.property(plainData, (value) => expect(decodeValue(encodeValue(value))).toEqual(value)),
    { seed: 2, numRuns: 3000 },
  );
});

test('the copy made while encoding is what a replay decodes', () => {
  class Money {
    cents = -0;
    note = undefined;
  }
  const other = fc.constantFrom(-0, new Money(), { toJSON: () => [-0] }, Array(2), '"$');
  fc.assert(
    fc.property(fc.array(fc.oneof(plainData, other), { maxLength: 2 }), (value) => {
      const { text, copy } = encodeAndCopy(value);
      expect([text, inspect(copy(), { depth: null })]).toEqual([
        encodeValue(value),
        inspect(decodeValue(text), { depth: null }),
      ]);
    }),
    { seed: 3, numRuns: 3000 },
  );
});

test.each([{}, { at: new Date(0) }])('the copy shares no object with its source: %p', (more) => {
  const value = { lines: [{ cents: 1 }], ...more };
  const { copy } = encodeAndCopy(value);
  value.lines[0].cents = 2;
  expect(copy()).toEqual({ lines: [{ cents: 1 }], ...more });
});

test("data that looks like a tag or a prototype stays the user's data", () => {
  const text = '{"__proto__":{"admin":true},"a":{"$date":5},"b":{"$$set":[]}}';
  const value = decodeValue(encodeValue(JSON.parse(text))) as any;
  expect([JSON.stringify(value), value.admin]).toEqual([text, undefined]);
});

test('an instance without data or methods is an empty object', () => {
  class Accepted {
    declare note?: string;
  }
  expect(encodeValue(new Accepted())).toBe('{}');
});

test('an invalid date stays one', () => {
  expect((decodeValue(encodeValue(new Date(Number.NaN))) as Date).getTime()).toBeNaN();
});

test('each member is stored as it was at its one reading', () => {
  let reads = 0;
  const reused = { n: 0 };
  const item = (n: number) => ({ toJSON: () => Object.assign(reused, { n }) });
  const value = {
    get id() {
      return ++reads;
    },
    items: [item(1), item(2)],
  };
  expect(encodeValue(value)).toBe('{"id":1,"items":[{"n":1},{"n":2}]}');
});

test('every character is written as JSON writes it, in a key and in a value', () => {
  const objects = Array.from({ length: 2 ** 16 }, (_, code) => {
    const text = `a${String.fromCharCode(code)}`;
    return { [text]: text };
  });
  expect(encodeValue(objects) === JSON.stringify(objects)).toBe(true);
});
