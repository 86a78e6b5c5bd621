import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertMatches, atOnce, SLACK_MS, type Checks, type Probe, type Sample } from './probe.js';

/** Walks every page, and asserts that of `samples` the lapsed ones appear once, and no others. */
export async function assertListed(
  { backend }: Probe,
  samples: readonly Sample[],
  limit = 100,
  onListed?: (sample: Sample) => Promise<unknown>,
): Promise<void> {
  const awaited = new Set(samples.filter(({ state }) => state === 'lapsed'));
  const askedAt = performance.now();
  let cursor: string | undefined;
  do {
    const page = await backend.listLapsed(limit, cursor);
    assert.ok(page.records.length <= limit, `A page has more than ${limit} records.`);
    for (const record of page.records) {
      const sample = samples.find(({ fingerprint }) => fingerprint === record.fingerprint);
      if (!sample) continue;
      assertMatches(record, sample, askedAt);
      assert.ok(awaited.delete(sample), 'A record was listed twice, or has not lapsed.');
      await onListed?.(sample);
    }
    cursor = page.cursor;
  } while (cursor !== undefined);
  assert.equal(awaited.size, 0, `${awaited.size} lapsed records were not listed.`);
}

export const LISTING_CHECKS: Checks = {
  async 'pages of any size list each record once'(probe) {
    const samples = await atOnce(30, () => probe.lapsed());
    for (const limit of [1, 7, 30, 1000]) await probe.assertListed(samples, limit);
  },

  async 'lapsedMs, if given, counts from no earlier than the end of the last lease'(probe) {
    const [renewed, ended] = [await probe.running({ leaseMs: 1 }), await probe.running()];
    await sleep(5 * SLACK_MS);
    const samples: Sample[] = [
      { ...(await probe.write(renewed, 'renew', { leaseMs: 3 * SLACK_MS })), state: 'lapsed' },
      await probe.write(ended, 'endLease'),
    ];
    await sleep(5 * SLACK_MS);
    for (const sample of samples) {
      await probe.assertStored(sample);
      assertMatches(await probe.claim(probe.absent({ id: sample.id })), sample);
    }
    await probe.assertListed(samples);
  },

  async 'freeing the records of each page makes the walk miss none'(probe) {
    const samples = await atOnce(30, () => probe.lapsed());
    await probe.assertListed(samples, 4, (sample) => probe.write(sample, 'release'));
  },

  async 'new records and repeated ends of a lease make the walk list none twice'(probe) {
    const samples = await atOnce(12, () => probe.lapsed());
    await probe.assertListed(samples, 5, () =>
      Promise.all([probe.lapsed(), ...samples.map((sample) => probe.write(sample, 'endLease'))]),
    );
  },
};
