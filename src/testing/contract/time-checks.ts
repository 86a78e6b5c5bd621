import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Claim } from '../../core/backend.js';
import { BRIEF, RESULT_SIZES, SLACK_MS, type Checks, type Sample } from './probe.js';
import type { Write } from './writes.js';

/** A time that a check waits out. */
export const SHORT_MS = 300;
export const TTL_MS = 2 * SHORT_MS;
const KEPT_SHORTLY = { leaseMs: 1, ttlMs: 1, keepMs: SHORT_MS };

/** Counts the TTL from the claim, or up to the save if that came so late that it restarted the TTL. */
function fromClaim(saved: Sample): Sample {
  const [from] = saved.claimed;
  const [, to] = saved.written!;
  return { ...saved, written: to < from + saved.ttlMs - SLACK_MS ? saved.claimed : [from, to] };
}

export const TIME_CHECKS: Checks = {
  async 'replays and repeats leave the expiry of a finished record'(probe) {
    const sample = await probe.finished({ ttlMs: TTL_MS });
    await sleep(SHORT_MS / 2);
    await probe.send(sample, 'finishAnew');
    // On a slow machine the record is gone by now, and this claim makes a new one.
    const retry = probe.absent({ id: sample.id });
    if (!(await probe.claim(retry))) await probe.send(retry, 'release');
    await probe.assertEnds('record', fromClaim(sample), TTL_MS);
  },
};

/** A check's name, what must end after `SHORT_MS`, the claim's times, and a write that sets the lease. */
const LEASES: [string, 'lease' | 'record', Partial<Claim>, Write?][] = [
  ['a lease runs out after leaseMs, and the record stays', 'lease', { leaseMs: SHORT_MS }],
  ['a renewal counts the lease from now', 'lease', {}, 'renew'],
  ['an append counts the lease from now', 'lease', {}, 'append'],
  ['a takeover counts the lease from now', 'lease', { leaseMs: 1 }, 'takeOver'],
  ['an unfinished record outlives its lease and its TTL, until keepMs', 'record', KEPT_SHORTLY],
  ['a record with a lease outlives keepMs', 'record', { ...BRIEF, leaseMs: SHORT_MS }],
  ['past keepMs, a record ends with the lease that was renewed last', 'record', BRIEF, 'renew'],
];
for (const [name, what, times, write] of LEASES) {
  TIME_CHECKS[name] = async (probe) => {
    const claim = await probe.running(times);
    if (write) await sleep(SHORT_MS / 2);
    const sample = write ? await probe.write(claim, write, { leaseMs: SHORT_MS }) : claim;
    await probe.assertEnds(what, sample, SHORT_MS);
  };
}

for (const write of ['renew', 'append', 'takeOver'] as const) {
  TIME_CHECKS[`${write} keeps a record past its first expiry`] = async (probe) => {
    const claim = await probe.running(KEPT_SHORTLY);
    await sleep(SLACK_MS);
    const leased = await probe.write(claim, write).catch((error: unknown) => {
      // On a slow machine the record is gone by now.
      const late = performance.now() > claim.claimed[0] + SHORT_MS - SLACK_MS;
      if (!late || !(error instanceof assert.AssertionError)) throw error;
    });
    await sleep(SHORT_MS);
    if (leased) await probe.assertStored(leased);
  };
}

/** A check's name, the write that saves a result, the wait before it, and what the TTL counts from. */
const TTLS: [string, Write, number, 'claim' | 'write'][] = [
  ['a result lives until ttlMs after its claim', 'finish', SHORT_MS / 2, 'claim'],
  ['a finish after the TTL starts it anew', 'finish', TTL_MS + SLACK_MS, 'write'],
  ['a finish with restartTtl starts the TTL anew', 'finishAnew', SHORT_MS / 2, 'write'],
  ["a resolution starts the record's own TTL anew", 'resolve', SHORT_MS / 2, 'write'],
];
for (const [name, write, waitMs, start] of TTLS) {
  for (const size of RESULT_SIZES) {
    TIME_CHECKS[`${name} (${size} bytes)`] = async (probe) => {
      // The write's own ttlMs is long, so a backend that uses it in place of the claim's fails.
      const sample = await probe.lapsed({ ttlMs: TTL_MS });
      await sleep(waitMs);
      const saved = await probe.write(sample, write, { result: Buffer.alloc(size) });
      await probe.assertEnds('record', start === 'claim' ? fromClaim(saved) : saved, TTL_MS);
    };
  }
}

for (const size of RESULT_SIZES) {
  TIME_CHECKS[`a new result lives for the replacement's ttlMs (${size} bytes)`] = async (probe) => {
    // On a slow machine the record may expire before it is replaced, so each try doubles the TTL.
    for (let firstMs = TTL_MS; ; firstMs *= 2) {
      const sample = await probe.finished({ ttlMs: firstMs });
      const ttlMs = firstMs + TTL_MS;
      const saved = await probe
        .write(sample, 'replace', { result: Buffer.alloc(size), ttlMs })
        .catch((error: unknown) => {
          if (performance.now() < sample.claimed[0] + firstMs - SLACK_MS) throw error;
        });
      if (saved) return probe.assertEnds('record', saved, ttlMs);
      assert.ok(firstMs < 100 * TTL_MS, 'replace was refused.');
    }
  };
}

TIME_CHECKS["a new result does not cut its record's life short"] = async (probe) => {
  const replaced = await probe.write(await probe.finished(), 'replace', { ttlMs: 1 });
  await sleep(SHORT_MS / 2);
  await probe.assertStored(replaced);
};
