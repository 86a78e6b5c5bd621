import { expect, test } from '@jest/globals';
import { endOfTurn } from '../../src/core/end-of-turn.js';

test('the callers of one turn wait together, and a later one waits for the next', async () => {
  const first = endOfTurn();
  expect(endOfTurn()).toBe(first);
  await first;
  expect(endOfTurn()).not.toBe(first);
});
