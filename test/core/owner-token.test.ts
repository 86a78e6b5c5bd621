import { expect, jest, test } from '@jest/globals';
import { newOwnerToken } from '../../src/core/format/owner-token.js';

async function firstToken(transactional: boolean) {
  jest.resetModules();
  return (await import('../../src/core/format/owner-token.js')).newOwnerToken(transactional);
}

test.each([false, true])(
  'two processes never share a token (in a transaction: %p)',
  async (kind) => {
    expect(await firstToken(kind)).not.toBe(await firstToken(kind));
  },
);

test("a token's first letter, never its random part, says whether it ran in a transaction", () => {
  expect([newOwnerToken(false), newOwnerToken(true)]).toEqual([
    expect.stringMatching(/^p[\w-]{13,}$/),
    expect.stringMatching(/^t[\w-]{13,}$/),
  ]);
});
