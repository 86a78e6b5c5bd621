import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Transactions } from '../../core/backend.js';
import { newOwner, type Checks, type Probe } from './probe.js';
import { SHORT_MS, TTL_MS } from './time-checks.js';

const RESULT = Buffer.from('201 paid');

function transactionsOf({ backend }: Probe): Transactions {
  assert.ok(backend.transactions, 'The backend has no transactions.');
  backend.transactions.check();
  return backend.transactions;
}

export const TRANSACTION_CHECKS: Checks = {
  async 'a finish in a transaction shows once it commits, at every isolation level'(probe) {
    for (const level of [undefined, 'read committed', 'repeatable read', 'serializable'] as const) {
      const claim = await probe.running();
      let calls = 0;
      await transactionsOf(probe).run(level, async (transaction) => {
        calls++;
        assert.equal(await transaction.finish(claim.id, claim.owner, RESULT), true);
        await probe.assertStored(claim);
      });
      assert.equal(calls, 1);
      await probe.assertStored({ ...claim, state: 'finished', result: RESULT });
    }
  },

  async 'a finish in a transaction with restartTtl starts the TTL anew'(probe) {
    const claim = await probe.running({ ttlMs: TTL_MS });
    await sleep(SHORT_MS / 2);
    const from = performance.now();
    await transactionsOf(probe).run(undefined, async (transaction) => {
      assert.equal(await transaction.finish(claim.id, claim.owner, RESULT, true), true);
    });
    await probe.assertEnds('record', { ...claim, written: [from, performance.now()] }, TTL_MS);
  },

  async 'a transaction whose body rejects is rolled back, and rejects'(probe) {
    const claim = await probe.running();
    const failure = new Error('The work failed.');
    const ran = transactionsOf(probe).run(undefined, async (transaction) => {
      await transaction.finish(claim.id, claim.owner, RESULT);
      throw failure;
    });
    await assert.rejects(ran, (error) => error === failure);
    await probe.assertStored(claim);
  },

  async 'a finish in a transaction does not count without the owner token'(probe) {
    const claim = await probe.running();
    await transactionsOf(probe).run(undefined, async (transaction) => {
      assert.equal(await transaction.finish(claim.id, newOwner(), RESULT), false);
    });
    await probe.assertStored(claim);
  },
};
