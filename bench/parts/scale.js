import { freePort } from '../../test/support/programs.ts';
import { jsonRequest, post } from '../http-load.js';
import { figure, table } from '../report.js';
import { BACKENDS } from '../stores.js';
import { withWorkers } from '../worker.js';
import { checkRuns, newKeys, order } from '../workload.js';

function uploadRequest(bytes) {
  const head = '--edge\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n';
  const text = newKeys(Math.ceil(bytes / 36)).join('');
  const body = Buffer.from(`${head}${text}\r\n--edge--\r\n`);
  return { path: '/upload', type: 'multipart/form-data; boundary=edge', body };
}

/** A fresh request and its retry, on Express. */
const exchange = (contestant, requestOf) => (setup, bytes) =>
  withWorkers('app.js', [{ ...setup, contestant, uploads: true }], async ([app]) => {
    const request = requestOf(bytes);
    const [first, key] = newKeys(2);
    await post(app, requestOf(50_000), [first, first], 1);
    await app.ask('startWatching');
    const { runs } = await post(app, request, [key, key], 1);
    checkRuns(contestant, runs, contestant === 'bare' ? 2 : 1);
    return app.ask('stopWatching');
  });

const scenario = (name, variant) => (setup, size) =>
  withWorkers('scenario.js', [setup], ([worker]) => worker.ask(name, size, variant));

/** For a job that never yields to the event loop, whose stall would only repeat its time. */
const synchronous = (name, variant) => async (setup, size) => ({
  ...(await scenario(name, variant)(setup, size)),
  stallMs: undefined,
});

/** `sizes` turns the job's size into a number of calls and the bytes of each. */
const wayIn = (name, sizes) => (setup, size) =>
  withWorkers('ways-in.js', [setup], async ([worker]) =>
    worker.ask(name, ...sizes(size), await freePort()),
  );

const wayInJobs = (title, name) => [
  [`${title}, keys sent twice`, 10_000, MEMORY, wayIn(name, (calls) => [calls, 200])],
  [`${title}, bytes of one call`, 500_000, MEMORY, wayIn(name, (bytes) => [1, bytes])],
];

const orderRequest = (bytes) => jsonRequest(order(bytes));
const MEMORY = ['memory'];
const DURABLE = BACKENDS.slice(1);

const documentJobs = (name, unit, size, shape) => [
  [`${name}, ${unit}`, size, MEMORY, scenario('document', shape)],
  [`${name}, one \`JSON.parse\``, size, MEMORY, scenario('parse', shape)],
];

/** The title, the larger size, the backends, and how to measure it. */
const JOBS = [
  ['`IdempotencyStore`, calls', 1e6, MEMORY, synchronous('store')],
  ['`IdempotencyProcessor`, calls', 1e6, MEMORY, synchronous('processor')],
  ['The command, commands', 1e6, MEMORY, synchronous('command')],
  ['Upload and reply, bytes', 5e6, BACKENDS, exchange('ours', uploadRequest)],
  ['Upload and reply, bare route', 5e6, MEMORY, exchange('bare', uploadRequest)],
  ['JSON body and reply, bytes', 5e6, MEMORY, exchange('ours', orderRequest)],
  ['JSON body and reply, bare route', 5e6, MEMORY, exchange('bare', orderRequest)],
  ...documentJobs('Wide JSON', 'keys of one object', 100_000, 'wide'),
  ...documentJobs('Deep JSON', 'chains of 190 levels', 1000, 'deep'),
  ...documentJobs('Irregular JSON', 'rows of different shapes', 50_000, 'irregular'),
  ...wayInJobs('`@IdempotentMethod()`', 'method'),
  ...wayInJobs('gRPC', 'grpc'),
  ['Waiters on one key', 10_000, BACKENDS, scenario('waiters')],
  ['Transactions, 256 in flight', 10_000, ['postgres'], scenario('transactions')],
  ['Steps of one call, 200 B each', 1000, BACKENDS, scenario('manySteps', 200)],
  ['Steps of one call, 8 kB each', 1000, BACKENDS, scenario('manySteps', 8000)],
  ['One step and its retry, bytes', 5e6, BACKENDS, scenario('largeStep')],
  ['Calls of four steps, one at a time', 2000, BACKENDS, scenario('fourSteps', 1)],
  ['Calls of four steps, 256 in flight', 20_000, BACKENDS, scenario('fourSteps', 256)],
  ['Calls of four steps, resumed in the background', 100_000, BACKENDS, scenario('recoveries')],
  ['`listUnknown`, records', 1e6, BACKENDS, scenario('listUnknown')],
  ['First page, unknown records', 100_000, BACKENDS, scenario('firstPage')],
  [
    'First page under a filter, unknown records',
    100_000,
    BACKENDS,
    scenario('firstPage', { key: 'none' }),
  ],
  ['The console, unknown records', 100_000, BACKENDS, scenario('console')],
  ['The subcommand `list`, records', 100_000, DURABLE, synchronous('subcommand', ['list'])],
  [
    'The subcommand `free`, records',
    100_000,
    DURABLE,
    synchronous('subcommand', ['free', '--all', '--yes']),
  ],
  ['`stats`, finished records', 1e6, BACKENDS, scenario('stats', 'finished')],
  ['`stats`, first count, unknown records', 100_000, BACKENDS, scenario('stats', 'unknown')],
  ['Clean-up, records', 1e6, BACKENDS, scenario('cleanUp')],
];

export async function scale({ stores, job = '', shrink }) {
  const row = table('A tenth of the size, then the full size', [
    'Job',
    'Backend',
    'Full size',
    'Time, ms',
    'Memory growth, MB',
    'Longest stall, ms',
  ]);
  for (const [title, fullSize, backends, measure] of JOBS) {
    const size = 10 * Math.ceil(fullSize / shrink / 10);
    if (!title.toLowerCase().includes(job.toLowerCase())) continue;
    for (const backend of backends.filter((name) => name in stores)) {
      const results = [];
      for (const each of [size / 10, size]) {
        await stores[backend].clear();
        results.push(await measure({ backend, url: stores[backend].url }, each));
      }
      const both = (name, unit = 1) =>
        results[0][name] === undefined
          ? ''
          : results.map((result) => figure(result[name] / unit)).join(' → ');
      row(title, backend, figure(size), both('ms'), both('bytes', 1e6), both('stallMs'));
    }
  }
}
