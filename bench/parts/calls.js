import { figure, spread, table } from '../report.js';
import { interleave, median, over } from '../rounds.js';
import { RIVALS } from '../stores.js';
import { withWorkers } from '../worker.js';
import { checkRuns } from '../workload.js';

const ROUND_SECONDS = 0.15;
/** A lone call takes paths of its own, which the compiler has optimised after about this many. */
const WARM_UP_CALLS = 2000;
const LOADS = [
  [256, 'fresh'],
  [256, 'replay'],
  [8, 'fresh'],
  [1, 'fresh'],
  [1, 'replay'],
];

function measure(callers, concurrency, mode, rounds) {
  // The contestants differ tenfold in speed, so each gets the count that fills a round.
  const counts = new Map();
  return interleave(callers, { warmUps: 3, rounds }, async (caller) => {
    const count = counts.get(caller) ?? WARM_UP_CALLS;
    const calls = Math.max(count, 4 * concurrency, 100);
    const sample = await caller.ask('call', mode, calls, concurrency);
    checkRuns(caller.contestant, sample.runs, mode === 'fresh' ? calls * (caller.steps ?? 1) : 0);
    counts.set(caller, Math.round(sample.perSecond * ROUND_SECONDS));
    return sample;
  });
}

export function calls(options) {
  return compareCalls('Service calls a second', options, { rivals: RIVALS, loads: LOADS });
}

/** `rivals` names the peers on each backend. With `steps`, the work of a call has that many. */
export async function compareCalls(title, { stores, rounds, baseline }, { rivals, loads, steps }) {
  const row = table(title, [
    'Backend',
    'In flight',
    'Key',
    'Peer',
    'Ours',
    'Theirs',
    'Ours ÷ theirs',
    'CPU µs a call, ours / theirs',
  ]);
  for (const [backend, store] of Object.entries(stores)) {
    if (!rivals[backend]) continue;
    await store.clear();
    const contestants = ['ours', ...rivals[backend]].map((contestant) => ({ contestant }));
    const setups = contestants
      .concat(baseline ?? [])
      .map((who) => ({ ...who, backend, url: store.url, steps }));
    await withWorkers('caller.js', setups, async (callers) => {
      for (const [concurrency, mode] of loads) {
        const samples = await measure(callers, concurrency, mode, rounds);
        for (const rival of callers.slice(1)) {
          const both = (name) =>
            [callers[0], rival].map((caller) => samples.get(caller).map((each) => each[name]));
          const rates = both('perSecond');
          const cpu = both('cpuMicros').map((values) => figure(median(values), 1));
          const cells = [
            ...rates.map((values) => figure(median(values))),
            spread(over(...rates), 2),
          ];
          row(
            backend,
            concurrency,
            mode,
            rival.build ?? rival.contestant,
            ...cells,
            cpu.join(' / '),
          );
        }
      }
    });
  }
}
