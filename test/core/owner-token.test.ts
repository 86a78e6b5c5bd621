import { expect, jest, test } from '@jest/globals';

async function firstToken(transactional: boolean) {
  jest.resetModules();
  return (await import('../../src/core/owner-token.js')).newOwnerToken(transactional);
}

test.each([false, true])(
  'two processes never share a token (in a transaction: %p)',
  async (kind) => {
    expect(await firstToken(kind)).not.toBe(await firstToken(kind));
  },
);
