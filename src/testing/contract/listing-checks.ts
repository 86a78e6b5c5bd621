import { setTimeout as sleep } from 'node:timers/promises';
import { assertMatches, atOnce, SLACK_MS, type Checks, type Sample } from './probe.js';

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
