import { paymentRequest, post } from '../http-load.js';
import { figure, spread, table } from '../report.js';
import { interleave, median, minus, over } from '../rounds.js';
import { clearStores, RIVALS } from '../stores.js';
import { withWorkers } from '../worker.js';
import { checkRuns, newKeys, order } from '../workload.js';

const BODIES = {
  '200B': { bytes: 200, requests: 2000, warmUps: 12 },
  '50kB': { bytes: 50_000, requests: 160, warmUps: 4 },
};
const UNGUARDED = [
  { contestant: 'bare' },
  { contestant: 'floor' },
  { contestant: 'undecorated', backend: 'memory' },
];

/** The CPU microseconds of a request in each round, for fresh keys and then for replays. */
async function measure(apps, body, connections, rounds) {
  const { bytes, requests, warmUps } = BODIES[body];
  const request = paymentRequest(order(bytes));
  const usedKeys = new Map();
  const results = [];
  for (const mode of ['fresh', 'replay']) {
    const samples = await interleave(apps, { warmUps, rounds }, async (app) => {
      if (mode === 'fresh') usedKeys.set(app, newKeys(requests));
      const { runs, cpuMicros } = await post(app, request, usedKeys.get(app), connections);
      const guarded = !UNGUARDED.some(({ contestant }) => contestant === app.contestant);
      checkRuns(app.contestant, runs, guarded && mode === 'replay' ? 0 : requests);
      return cpuMicros;
    });
    const of = (contestant, backend, build) =>
      samples.get(
        apps.find(
          (app) => app.contestant === contestant && app.backend === backend && app.build === build,
        ),
      );
    results.push({ mode, of });
  }
  return results;
}

async function compare(nest, connections, backends, settings) {
  const { stores, platforms, bodies, rounds, baseline } = settings;
  const title = `Nest ${nest}, ${connections} at a time`;
  const row = table(`${title}: CPU added to a request, in µs`, [
    'Platform',
    'Body',
    'Key',
    'Backend',
    'Ours',
    'Peer',
    'Ours ÷ peer',
    ...(baseline ? ['Baseline', 'Baseline ÷ peer', 'Whole request, ours ÷ baseline'] : []),
  ]);
  const guarded = backends.flatMap((backend) =>
    [{ contestant: 'ours' }, { contestant: RIVALS[backend][0] }, baseline ?? []]
      .flat()
      .map((who) => ({
        ...who,
        backend,
        url: stores[backend].url,
      })),
  );
  const floors = [];
  for (const platform of platforms) {
    for (const body of bodies) {
      await clearStores(stores);
      const setups = [...UNGUARDED, ...guarded].map((setup) => ({ ...setup, nest, platform }));
      const results = await withWorkers('app.js', setups, (apps) =>
        measure(apps, body, connections, rounds),
      );
      for (const { mode, of } of results) {
        const added = (...who) => minus(of(...who), of('bare'));
        for (const backend of backends) {
          const [ours, peer] = [added('ours', backend), added(RIVALS[backend][0], backend)];
          const micros = [ours, peer].map((values) => figure(median(values), 1));
          const cells = [...micros, spread(over(ours, peer), 2)];
          if (baseline) {
            const other = ['ours', backend, baseline.build];
            cells.push(figure(median(added(...other)), 1), spread(over(added(...other), peer), 2));
            cells.push(spread(over(of('ours', backend), of(...other)), 2));
          }
          row(platform, body, mode, backend, ...cells);
        }
      }
      // The key makes no difference to these routes, so the rounds of both modes count.
      const [bare, floor, undecorated] = UNGUARDED.map(({ contestant, backend }) =>
        results.flatMap(({ of }) => of(contestant, backend)),
      );
      const cells = [bare, minus(floor, bare), minus(undecorated, bare)];
      floors.push([platform, body, ...cells.map((values) => spread(values, 1))]);
    }
  }
  const floorRow = table(`${title}: the floor, in µs`, [
    'Platform',
    'Body',
    'Bare route',
    'Added by an interceptor that does nothing',
    'Added by our module, without the decorator',
  ]);
  for (const cells of floors) floorRow(...cells);
}

export async function http(settings) {
  const backends = Object.keys(settings.stores);
  const [nest, ...otherNests] = settings.nests.map(Number);
  const [load, ...otherLoads] = settings.connections.map(Number);
  await compare(nest, load, backends, settings);
  // What differs between the versions of Nest does not depend on the backend.
  for (const other of otherNests) await compare(other, load, [backends[0]], settings);
  // The load matters only where a request is cheap.
  const smallest = { ...settings, bodies: settings.bodies.slice(0, 1) };
  for (const other of otherLoads) await compare(nest, other, backends, smallest);
}
