import { setTimeout as sleep } from 'node:timers/promises';
import { assertMatches, BRIEF, newOwner, SLACK_MS } from './probe.js';
import type { Checks, Probe, Sample } from './probe.js';
import { RULES, WRITES, type State } from './writes.js';

/** Begins with a letter, so that one stranger can differ from it only in letter case. */
const owner = `a${newOwner()}`;
const STRANGERS = [newOwner(), owner.slice(0, -1), `${owner}0`, `A${owner.slice(1)}`];

/** Each way to a state. A backend may store them differently, but must treat them alike. */
const RECORDS: [string, State, (probe: Probe) => Sample | Promise<Sample>][] = [
  ['an unused id', 'absent', (probe) => probe.absent({ owner })],
  ['an expired claim', 'absent', (probe) => probe.running({ owner, ...BRIEF, leaseMs: 1 })],
  ['an expired result', 'absent', (probe) => probe.finished({ owner, ...BRIEF })],
  ['a record with a lease', 'running', (probe) => probe.running({ owner })],
  ['a record whose lease was ended', 'lapsed', (probe) => probe.lapsed({ owner })],
  ['a record whose lease ran out', 'lapsed', (probe) => probe.running({ owner, leaseMs: 1 })],
  [
    'a record that lapsed again after a takeover',
    'lapsed',
    async (probe) => probe.write(await probe.lapsed(), 'takeOver', { next: owner, leaseMs: 1 }),
  ],
  ['a finished record', 'finished', (probe) => probe.finished({ owner })],
  [
    'a record that finished without a lease',
    'finished',
    async (probe) => probe.write(await probe.lapsed({ owner }), 'finish'),
  ],
];

/** Asserts that a claim gets the live record, or else a new one over which `sender` has no power. */
async function assertClaim(probe: Probe, sample: Sample, sender: string): Promise<void> {
  const { id, state } = sample;
  if (state === 'absent') return probe.assertRefused(await probe.running({ id }), sender);
  assertMatches(await probe.claim(probe.absent({ id, owner: sender })), sample);
  await probe.assertStored(sample);
}

export const STATE_CHECKS: Checks = {};

for (const [record, state, make] of RECORDS) {
  const check = (name: string, run: (probe: Probe, sample: Sample) => Promise<void>): void => {
    STATE_CHECKS[`${record}: ${name}`] = async (probe) => {
      const made = await make(probe);
      if (made.state !== state) await sleep(2 * SLACK_MS);
      await run(probe, { ...made, state, result: state === 'absent' ? undefined : made.result });
    };
  };
  const refused = WRITES.filter((write) => !RULES[write].countsOn.includes(state));

  check('is listed only if lapsed', (probe, sample) => probe.assertListed([sample]));
  check('a claim is granted only if it is absent', (probe, sample) =>
    assertClaim(probe, sample, state === 'absent' ? owner : newOwner()),
  );
  check(`refuses ${refused.join(', ')}`, (probe, sample) =>
    probe.assertRefused(sample, owner, refused),
  );
  check('no write counts without the owner token', async (probe, sample) => {
    for (const stranger of STRANGERS) await probe.assertRefused(sample, stranger);
  });

  for (const write of WRITES.filter((each) => !refused.includes(each))) {
    check(`${write} leaves it ${RULES[write].leaves}`, async (probe, sample) => {
      const after = await probe.write(sample, write);
      await probe.assertListed([after]);
      await probe.assertStored(after);
      if (after.owner !== owner) await probe.assertRefused(after, owner);
      if (after.owner !== owner || after.state === 'absent') await assertClaim(probe, after, owner);
      if (after.state !== 'absent') await probe.assertStored(await probe.write(after, 'finish'));
    });
  }
}
