import { expect, test } from '@jest/globals';
import { endOfTurn, oncePerTurn } from '../../src/core/end-of-turn.js';

test('the callers of one turn wait together, and a later one waits for the next', async () => {
  const first = endOfTurn();
  expect(endOfTurn()).toBe(first);
  await first;
  expect(endOfTurn()).not.toBe(first);
});

test('a job asked for many times runs once a turn, and may ask for itself', async () => {
  let runs = 0;
  const ask = oncePerTurn(() => ++runs === 1 && ask());
  ask();
  ask();
  const seen = [runs];
  for (let turn = 0; turn < 3; turn++) seen.push(await endOfTurn().then(() => runs));
  expect(seen).toEqual([0, 1, 2, 2]);
});
