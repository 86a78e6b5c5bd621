// Prints the table of docs/redis.md: what the wait for a local replica costs a fresh key.
import { Redis } from 'ioredis';
import { RedisBackend } from '../../../src/backends/redis/index.js';
import { newHash, newOwner } from '../../../src/testing/contract/probe.js';
import { startRedis, untilReplicated } from '../../support/redis-server.js';

const [RUNS, RUN_MS] = [7, 500];
const RESULT = Buffer.alloc(200);
const TIMES = { leaseMs: 30_000, ttlMs: 60_000, keepMs: 60_000 };

const median = (values: number[]) => values.sort((a, b) => a - b)[values.length >> 1]!;

async function measure(backend: RedisBackend, atOnce: number) {
  const latencies: number[] = [];
  const endsAt = performance.now() + RUN_MS;
  async function caller() {
    while (performance.now() < endsAt) {
      const [id, owner, startedAt] = [newHash(), newOwner(), performance.now()];
      await backend.claim({ id, version: 2, fingerprint: id, owner, label: '', ...TIMES });
      await backend.finish(id, owner, RESULT);
      latencies.push(performance.now() - startedAt);
    }
  }
  await Promise.all(Array.from({ length: atOnce }, caller));
  return { perSecond: (latencies.length * 1000) / RUN_MS, latencyMs: median(latencies) };
}

const master = await startRedis();
const replica = await startRedis({ config: [`replicaof 127.0.0.1 ${master.port}`] });
await untilReplicated(master);
const client = new Redis(master.url);

for (const atOnce of [1, 64]) {
  const rivals = ([0, 'all'] as const).map((waitForReplicas) => ({
    waitForReplicas,
    backend: new RedisBackend({ client, waitForReplicas }),
    runs: [] as Awaited<ReturnType<typeof measure>>[],
  }));
  // They take turns, so that other load on the machine falls on both.
  for (let run = 0; run < RUNS; run++) {
    for (const { backend, runs } of rivals) runs.push(await measure(backend, atOnce));
  }
  for (const { waitForReplicas, runs } of rivals) {
    const perSecond = median(runs.map((run) => run.perSecond)).toLocaleString('en');
    const latencyMs = median(runs.map((run) => run.latencyMs)).toFixed(2);
    console.log(`| ${atOnce} | ${waitForReplicas} | ${perSecond} | ${latencyMs} ms |`);
  }
}
client.disconnect();
await Promise.all([replica.stop(), master.stop()]);
