import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { jsonRequest, post } from '../http-load.js';
import { figure, table } from '../report.js';
import { RIVALS } from '../stores.js';
import { withWorkers } from '../worker.js';
import { checkRuns, newKeys, order } from '../workload.js';

const CALLS = 100;
const RECORDS = 30_000;

/** A proxy that counts round trips: each write of a client that follows an answer of the server. */
async function startCounter({ port, url }) {
  const counter = { trips: 0 };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
    let answered = true;
    client.on('data', () => {
      if (answered) counter.trips++;
      answered = false;
    });
    upstream.on('data', () => (answered = true));
    client.on('error', () => upstream.destroy());
    upstream.on('error', () => client.destroy());
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  counter.url = url.replace(`:${port}`, `:${server.address().port}`);
  return counter;
}

async function roundTrips(stores) {
  const row = table('Round trips to the store', ['Backend', 'Library', 'Fresh key', 'Replay']);
  for (const [backend, store] of Object.entries(stores)) {
    if (!store.port) continue;
    const counter = await startCounter(store);
    for (const contestant of ['ours', ...RIVALS[backend]]) {
      const setup = { contestant, backend, url: counter.url };
      await withWorkers('caller.js', [setup], async ([caller]) => {
        const trips = async (mode) => {
          counter.trips = 0;
          await caller.ask('call', mode, CALLS, 1);
          return figure(counter.trips / CALLS, 2);
        };
        // Connects, and loads scripts.
        await trips('fresh');
        row(backend, contestant, await trips('fresh'), await trips('replay'));
      });
    }
  }
}

const SIZES = {
  memory: (_, worker) => worker.ask('heapBytes'),
  redis: async (store) => Number(/used_memory:(\d+)/.exec(await store.command('INFO'))[1]),
};

const request = jsonRequest(order(200));
const overHttp = (app, count) => post(app, request, newKeys(count), 32);
const WAYS_IN = [
  ['service', 'caller.js', (caller, count) => caller.ask('call', 'fresh', count, 32)],
  ['express', 'app.js', overHttp],
  ['fastify', 'app.js', overHttp],
];

async function recordBytes(stores) {
  const columns = ['Backend', 'Saved from', 'Ours', 'node-idempotency'];
  const row = table('Bytes for a record with a 200 B result', columns);
  for (const [backend, store] of Object.entries(stores)) {
    const size = SIZES[backend];
    if (!size) continue;
    for (const [platform, program, fill] of WAYS_IN) {
      const cells = [];
      for (const contestant of ['ours', 'node-idempotency']) {
        await store.clear();
        const setup = { contestant, backend, platform, url: store.url };
        await withWorkers(program, [setup], async ([worker]) => {
          // Compiled code and buffers come first, and are not the records'.
          await fill(worker, 5000);
          const before = await size(store, worker);
          checkRuns(contestant, (await fill(worker, RECORDS)).runs, RECORDS);
          cells.push(figure(((await size(store, worker)) - before) / RECORDS));
        });
      }
      row(backend, platform, ...cells);
    }
  }
}

export async function footprint({ stores }) {
  await roundTrips(stores);
  await recordBytes(stores);
}
