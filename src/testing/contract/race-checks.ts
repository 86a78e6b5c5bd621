import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertMatches, atOnce, BRIEF, newOwner, RESULT_SIZES, SLACK_MS } from './probe.js';
import type { Checks, Probe } from './probe.js';
import { RULES, WRITES } from './writes.js';

async function raceClaims(probe: Probe, id: string): Promise<void> {
  const claims = Array.from({ length: 12 }, () => probe.absent({ id }));
  const answers = await atOnce(claims.length, async (index) => {
    // Most share a turn of the event loop, and some come while those are under way.
    if (index >= 8) await sleep(1 + (index % 2));
    return probe.claim(claims[index]!);
  });
  const winners = claims.filter((_, index) => !answers[index]);
  assert.equal(winners.length, 1, `${winners.length} claims were granted.`);
  for (const record of [...answers.filter(Boolean), await probe.backend.read(id)]) {
    assertMatches(record, { ...winners[0]!, state: 'running' });
  }
}

export const RACE_CHECKS: Checks = {
  'of many claims at once exactly one is granted, and the others see its record': (probe) =>
    atOnce(20, () => raceClaims(probe, probe.absent().id)),

  async 'of many claims on an expired record exactly one is granted'(probe) {
    const expired = await atOnce(10, () => probe.finished(BRIEF));
    await sleep(2 * SLACK_MS);
    for (const { id } of expired) await raceClaims(probe, id);
  },

  'of takeovers, appends, resolutions and a late finish at once, exactly one counts': (probe) =>
    atOnce(20, async (round) => {
      const sample = await probe.lapsed();
      const rivals = ['takeOver', 'takeOver', 'append', 'resolve', 'finish'] as const;
      const answers = await atOnce(5, (index) => probe.send(sample, rivals[(index + round) % 5]!));
      assert.equal(answers.filter(Boolean).length, 1, `The answers were ${answers.join(', ')}.`);
    }),

  'many calls at once each get their own answer': (probe) =>
    atOnce(300, async (index) =>
      probe.assertStored(await probe[index % 2 ? 'running' : 'finished']()),
    ),

  async 'a repeat of a claim is granted, also while the first is under way, and leaves a result'(
    probe,
  ) {
    const claim = probe.absent();
    await atOnce(2, () => probe.running(claim));
    const sample = { ...(await probe.running(claim)), claimed: claim.claimed };
    await probe.assertStored(sample);
    const finished = await probe.write(sample, 'finish');
    await probe.claim(claim);
    await probe.assertStored(finished);
  },
};

for (const write of WRITES.filter((each) => RULES[each].leaves !== 'absent')) {
  RACE_CHECKS[`a repeat of ${write} succeeds, and changes nothing`] = async (probe) => {
    for (const size of RESULT_SIZES) {
      const sample = await probe[RULES[write].countsOn[0]!]();
      const values = { next: newOwner(), result: randomBytes(size) };
      const [first] = await atOnce(2, () => probe.write(sample, write, values));
      await probe.write(sample, write, { ...values, result: randomBytes(size) });
      await probe.assertStored(first!);
    }
  };
}
