import { readFileSync } from 'node:fs';
import { cpus, loadavg, totalmem } from 'node:os';
import { parseArgs } from 'node:util';
import { calls } from './parts/calls.js';
import { footprint } from './parts/footprint.js';
import { http } from './parts/http.js';
import { scale } from './parts/scale.js';
import { steps } from './parts/steps.js';
import { installBaseline } from './packages.js';
import { BACKENDS, startStores } from './stores.js';

const PARTS = { http, calls, steps, footprint, scale };
const CHOICES = {
  part: Object.keys(PARTS),
  backend: BACKENDS,
  platform: ['express', 'fastify'],
  body: ['200B', '50kB'],
  nest: ['12', '11'],
  connections: ['32', '1'],
};
const USAGE = `Usage: npm run bench -- [options]

${Object.entries(CHOICES)
  .map(([name, choices]) => `  --${name.padEnd(12)} ${choices.join(',')}`)
  .join('\n')}
  --rounds       how many rounds count (default 11)
  --baseline     the folder of another build of this package, to measure beside this one
  --job          only the jobs of the part "scale" whose title holds this text
  --shrink       divides the sizes of those jobs by this (default 1)

The first six take one or more of their values. The default is all of them.`;

function refuse(problem) {
  console.error(`${problem}\n\n${USAGE}`);
  process.exit(1);
}

function readFlags() {
  const names = [...Object.keys(CHOICES), 'rounds', 'job', 'shrink', 'baseline'];
  const options = Object.fromEntries(names.map((name) => [name, { type: 'string' }]));
  try {
    return parseArgs({ options: { ...options, help: { type: 'boolean' } } }).values;
  } catch (error) {
    return refuse(error.message);
  }
}

const flags = readFlags();

function chosen(name) {
  const find = (text) =>
    CHOICES[name].find((choice) => choice.toLowerCase() === text.trim().toLowerCase()) ??
    refuse(`--${name} does not take "${text}".`);
  return flags[name]?.split(',').map(find) ?? CHOICES[name];
}

async function describeMachine({ redis, postgres }) {
  console.log(
    `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, load ${loadavg()[0].toFixed(1)}. Node ${process.versions.node}.`,
  );
  if (redis) console.log(`Redis ${/redis_version:(\S+)/.exec(await redis.command('INFO'))[1]}.`);
  if (postgres) {
    console.log(`PostgreSQL ${(await postgres.query('SHOW server_version'))[0].server_version}.`);
  }
  for (const file of ['package.json', 'nest-11/package.json']) {
    const { dependencies } = JSON.parse(readFileSync(new URL(file, import.meta.url), 'utf8'));
    const versions = Object.entries(dependencies).map((entry) => entry.join(' '));
    console.log(`bench/${file}: ${versions.join(', ')}.`);
  }
}

if (flags.help) {
  console.log(USAGE);
  process.exit();
}
const rounds = Number(flags.rounds ?? 11);
if (!Number.isInteger(rounds) || rounds < 1) refuse('--rounds takes a whole number, at least 1.');
const shrink = Number(flags.shrink ?? 1);
if (!(shrink >= 1)) refuse('--shrink takes a number, at least 1.');
const [parts, backends, platforms, bodies, nests, connections] = Object.keys(CHOICES).map(chosen);

const baseline = flags.baseline && installBaseline(flags.baseline);

// So that the servers' exit hooks run.
process.on('SIGINT', () => process.exit(130));
const stores = await startStores(backends);
try {
  await describeMachine(stores);
  for (const part of parts) {
    const { job } = flags;
    await PARTS[part]({
      stores,
      platforms,
      bodies,
      nests,
      connections,
      rounds,
      job,
      shrink,
      baseline,
    });
  }
  console.log(`\nDone in ${Math.round(process.uptime())} s.`);
} finally {
  for (const store of Object.values(stores)) await store.stop();
}
