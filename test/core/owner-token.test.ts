import { expect, jest, test } from '@jest/globals';
import { newOwnerToken, residueOf, type Residue } from '../../src/core/format/owner-token.js';

async function firstToken() {
  jest.resetModules();
  return (await import('../../src/core/format/owner-token.js')).newOwnerToken('doubt');
}

test('two processes never share a token', async () => {
  expect(await firstToken()).not.toBe(await firstToken());
});

test.each<[Residue, string]>([
  ['doubt', 'p'],
  ['rolled-back', 't'],
  ['rejected', 'r'],
])('the token of an owner that leaves %s starts with %s', (residue, letter) => {
  const token = newOwnerToken(residue);
  expect(token).toMatch(new RegExp(`^${letter}[\\w-]{13,31}$`));
  expect(residueOf(token)).toBe(residue);
});
