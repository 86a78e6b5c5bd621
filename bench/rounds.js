/**
 * Measures each worker once in every round, so that a change in the machine's speed hits all alike.
 * Gives each worker's samples, without those of the warm-up rounds.
 */
export async function interleave(workers, { warmUps, rounds }, measure) {
  const samples = new Map(workers.map((worker) => [worker, []]));
  for (let round = -warmUps; round < rounds; round++) {
    for (const worker of round % 2 ? workers.toReversed() : workers) {
      const sample = await measure(worker);
      if (round >= 0) samples.get(worker).push(sample);
    }
  }
  return samples;
}

export function quantile(values, share) {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  const below = sorted[Math.floor(at)];
  return below + (sorted[Math.ceil(at)] - below) * (at % 1);
}

export const median = (values) => quantile(values, 0.5);

/** `minus` and `over` compare two workers' samples round by round. */
export const minus = (values, others) => values.map((value, round) => value - others[round]);
export const over = (values, others) => values.map((value, round) => value / others[round]);
