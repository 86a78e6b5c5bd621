import { compareCalls } from './calls.js';

const RACE = {
  steps: 3,
  rivals: { postgres: ['DBOS'] },
  loads: [
    [256, 'fresh'],
    [8, 'fresh'],
    [1, 'fresh'],
    [1, 'replay'],
  ],
};

export async function steps(options) {
  if (options.stores.postgres) await compareCalls('Calls of three steps a second', options, RACE);
}
