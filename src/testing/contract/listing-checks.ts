import { atOnce, type Checks } from './probe.js';

export const LISTING_CHECKS: Checks = {
  async 'pages of any size list each record once'(probe) {
    const samples = await atOnce(30, () => probe.lapsed());
    for (const limit of [1, 7, 30, 1000]) await probe.assertListed(samples, limit);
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
