import { expect, test } from '@jest/globals';
import { keyFrom, keyFromHeader } from '../../src/nest/key.js';

test.each<[string | string[], string]>([
  ['a1 , a1', 'a1'],
  [['"a,1"', ' "a,1" '], 'a,1'],
  [' "a1"', 'a1'],
  ['a", a"', 'a"'],
  ['💳'.repeat(255), '💳'.repeat(255)],
])('the header %p holds one key', (header, key) => {
  expect(keyFromHeader(header)).toBe(key);
});

test.each([['"a1", "a1'], ['"a1"b'], [['a', '1']], ['💳'.repeat(256)]])(
  'the header %p is refused',
  (header) => {
    expect(() => keyFromHeader(header)).toThrow('Send one key');
  },
);

test('a key from code may be a bigint, and null is no key', () => {
  expect([keyFrom(45n), keyFrom(null)]).toEqual(['45', undefined]);
});
