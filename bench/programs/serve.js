import { setTimeout as sleep } from 'node:timers/promises';

export const setup = JSON.parse(process.argv[2]);

export function cpuMicros() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

function heapBytes() {
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

let watched;

function startWatching() {
  heapBytes();
  const now = performance.now();
  const rss = process.memoryUsage.rss();
  watched = { startedAt: now, tickedAt: now, stallMs: 0, rss, peakRss: rss };
  watched.timer = setInterval(tick, 1);
}

function tick() {
  const now = performance.now();
  watched.stallMs = Math.max(watched.stallMs, now - watched.tickedAt);
  watched.tickedAt = now;
  watched.peakRss = Math.max(watched.peakRss, process.memoryUsage.rss());
}

/** The time since `startWatching`, the longest gap between two ticks, and the growth in memory. */
async function stopWatching() {
  const ms = performance.now() - watched.startedAt;
  await sleep(2);
  clearInterval(watched.timer);
  return { ms, stallMs: watched.stallMs, bytes: watched.peakRss - watched.rss };
}

export async function watch(job) {
  startWatching();
  await job();
  return stopWatching();
}

/** Answers the parent's `ask`. An error ends the process, and with it the benchmark. */
export function serve(own) {
  const methods = { heapBytes, startWatching, stopWatching, ...own };
  process.on('message', async ({ method, args }) => {
    process.send({ value: await methods[method](...args) });
  });
  process.on('disconnect', () => process.exit());
  process.send({});
}
