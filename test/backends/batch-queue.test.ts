import { describe, expect, test } from '@jest/globals';
import { BatchQueue } from '../../src/backends/shared/batch-queue.js';
import { endOfTurn } from '../../src/core/end-of-turn.js';

/** A queue whose batches are never answered. */
function openQueue(poolSize: number) {
  const batches: number[] = [];
  const connections = { asked: 0 };
  const queue = new BatchQueue({
    server: 'The server',
    poolSize,
    isExhausted: () => false,
    connect: async () => ++connections.asked,
    send: (_, calls) => new Promise(() => batches.push(calls.length)),
    release() {},
  });
  const ask = (count: number) => {
    for (let at = 0; at < count; at++) void queue.askFor('read', false);
  };
  return { ask, batches, connections };
}

describe('BatchQueue', () => {
  test('sends the first call of a turn with those that follow it', async () => {
    const { ask, batches, connections } = openQueue(10);
    ask(1);
    expect(connections.asked).toBe(0);
    ask(5);
    await endOfTurn().then(endOfTurn);
    expect(batches).toEqual([6]);
  });

  test('sends a full batch at once, also behind another', async () => {
    const { ask, connections } = openQueue(10);
    ask(1);
    await endOfTurn().then(endOfTurn);
    ask(127);
    expect(connections.asked).toBe(1);
    ask(1);
    expect(connections.asked).toBe(2);
  });

  test('waits for the end of the turn if it has only one connection', async () => {
    const { ask, batches, connections } = openQueue(1);
    ask(128);
    expect(connections.asked).toBe(0);
    await endOfTurn().then(endOfTurn);
    expect(batches).toEqual([128]);
  });
});
