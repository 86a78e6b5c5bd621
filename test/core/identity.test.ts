import { expect, test } from '@jest/globals';
import { deriveKey, nameRecord, subjectOf, type Subject } from '../../src/core/format/identity.js';

const subject: Subject = {
  kind: 'http',
  operation: '',
  scope: '42',
  key: 'a1',
  route: 'POST /pay',
};

test('a label gives back any text it was made from', () => {
  const odd = { ...subject, scope: 'a\n"\0', key: '\ud800,\n', route: '\n' };
  expect(subjectOf(nameRecord(odd).label)).toEqual(odd);
});

test('fields cannot run together, and the route is no part of the id', () => {
  const idOf = (change) => nameRecord({ ...subject, ...change }).id;
  expect(idOf({ scope: '4', key: '2a1' })).not.toBe(idOf({}));
  expect(idOf({ operation: '4', scope: '2' })).not.toBe(idOf({}));
  expect(idOf({ kind: 'service' })).not.toBe(idOf({}));
  expect(idOf({ route: 'POST /other' })).toBe(idOf({}));
});

test('a derived key needs a label', () => {
  expect(() => deriveKey('id', '')).toThrow(/needs a label/);
});
