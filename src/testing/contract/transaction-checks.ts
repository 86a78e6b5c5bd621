import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { OpenTransaction, Transactions } from '../../core/backend.js';
import { SQL_ISOLATIONS, type IsolationLevel } from '../../core/transaction-types.js';
import { atOnce, newOwner, SLACK_MS, type Checks, type Probe, type Sample } from './probe.js';
import { SHORT_MS, TTL_MS } from './time-checks.js';

const RESULT = Buffer.from('201 paid');
/** A backend may take another path for a long label. */
const TEXTS = ['\n支払い', '', `\n${'long '.repeat(2000)}`, '\nlast'];

function transactionsOf({ backend }: Probe): Transactions {
  assert.ok(backend.transactions, 'The backend has no transactions.');
  backend.transactions.check();
  return backend.transactions;
}

/** The default, and then each level from the weakest to the strictest. */
function levelsOf(probe: Probe): (IsolationLevel | undefined)[] {
  const { isolations = SQL_ISOLATIONS } = transactionsOf(probe);
  return [undefined, ...(isolations as readonly IsolationLevel[])];
}

/** Asserts that the append counts, and gives the record as it should be after the commit. */
async function appendIn(
  transaction: OpenTransaction,
  sample: Sample,
  text: string,
): Promise<Sample> {
  const owner = newOwner();
  const counted = await transaction.append(sample.id, sample.owner, owner, text);
  assert.equal(counted, true, 'The append was refused.');
  return { ...sample, owner, label: sample.label + text };
}

export const TRANSACTION_CHECKS: Checks = {
  async 'a finish in a transaction shows once it commits, at every isolation level'(probe) {
    for (const level of levelsOf(probe)) {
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

  async 'an append in a transaction shows once it commits, whatever renewals ran beside it'(probe) {
    for (const level of levelsOf(probe)) {
      let sample = await probe.running();
      for (const text of TEXTS) {
        const before = sample;
        await transactionsOf(probe).run(level, async (transaction) => {
          await probe.write(before, 'renew');
          sample = await appendIn(transaction, before, text);
          await probe.assertStored(before);
        });
        await probe.assertStored(sample);
      }
      await transactionsOf(probe).run(level, async (transaction) => {
        assert.equal(await transaction.finish(sample.id, sample.owner, RESULT), true);
      });
      await probe.assertStored({ ...sample, state: 'finished', result: RESULT });
    }
  },

  async 'an append in a transaction leaves the lease as it is'(probe) {
    let lapsed = await probe.lapsed();
    await transactionsOf(probe).run(undefined, async (transaction) => {
      lapsed = await appendIn(transaction, lapsed, '\nmore');
    });
    await probe.assertStored(lapsed);

    let renewed = await probe.running();
    await transactionsOf(probe).run(undefined, async (transaction) => {
      renewed = await probe.write(renewed, 'renew', { leaseMs: SHORT_MS });
      renewed = await appendIn(transaction, renewed, '\nmore');
    });
    await probe.assertEnds('lease', renewed, SHORT_MS);
  },

  async "an append in a transaction counts only on from's unfinished record, and not as a repeat"(
    probe,
  ) {
    const [running, finished, absent] = [
      await probe.running(),
      await probe.finished(),
      probe.absent(),
    ];
    const refused: [Sample, from: string, to: string][] = [
      [running, newOwner(), newOwner()],
      [running, newOwner(), running.owner],
      [finished, finished.owner, newOwner()],
      [absent, absent.owner, newOwner()],
    ];
    for (const [sample, from, to] of refused) {
      await transactionsOf(probe).run(undefined, async (transaction) => {
        assert.equal(await transaction.append(sample.id, from, to, '\nmore'), false);
      });
      await probe.assertStored(sample);
    }
  },

  async 'appends in the strictest transactions on different records do not fail each other'(probe) {
    await atOnce(4, async () => {
      let sample = await probe.running();
      for (const text of TEXTS) {
        await transactionsOf(probe).run(levelsOf(probe).at(-1), async (transaction) => {
          sample = await appendIn(transaction, sample, text);
          await sleep(SLACK_MS);
        });
      }
      await probe.assertStored(sample);
    });
  },

  async 'no other write counts between an append in a transaction and its commit'(probe) {
    let sample = await probe.lapsed();
    const before = sample;
    const rivals = ['renew', 'append', 'takeOver', 'finish', 'resolve', 'release'] as const;
    let answers: Promise<boolean[]> | undefined;
    await transactionsOf(probe).run(undefined, async (transaction) => {
      sample = await appendIn(transaction, before, '\nmore');
      answers = Promise.all(rivals.map((write) => probe.send(before, write)));
      await Promise.race([answers, sleep(SHORT_MS)]);
    });
    assert.deepEqual(
      await answers,
      rivals.map(() => false),
    );
    await probe.assertStored(sample);
  },

  async "the backend's append of the same hand-over waits for a commit or a rollback, and is true"(
    probe,
  ) {
    for (const commits of [true, false]) {
      const claim = await probe.running();
      const failure = new Error('The work failed.');
      let appended = claim;
      let repeat: Promise<boolean> | undefined;
      const ran = transactionsOf(probe).run(undefined, async (transaction) => {
        appended = await appendIn(transaction, claim, '\nmore');
        repeat = probe.send(claim, 'append', { next: appended.owner, text: '' });
        assert.equal(await Promise.race([repeat, sleep(SHORT_MS)]), undefined, 'It did not wait.');
        if (!commits) throw failure;
      });
      await (commits ? ran : assert.rejects(ran, (error) => error === failure));
      assert.equal(await repeat, true);
      await probe.assertStored(commits ? appended : { ...claim, owner: appended.owner });
    }
  },
};
