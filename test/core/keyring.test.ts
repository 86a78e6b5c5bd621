import { expect, test } from '@jest/globals';
import { Keyring } from '../../src/core/format/keyring.js';

test('a sealed result opens only under its own id, and unchanged', () => {
  const keyring = new Keyring([Buffer.alloc(32, 1).toString('base64')]);
  const sealed = keyring.seal('one', Buffer.from('paid'));
  expect(String(keyring.open('one', sealed))).toBe('paid');
  expect(() => keyring.open('other', sealed)).toThrow('belongs to another record');
  expect(() => keyring.open('one', sealed.subarray(0, -1))).toThrow('was changed');
});
