import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { FORMAT_VERSION, type Claim } from '../../core/backend.js';
import { newHash, newOwner, SLACK_MS, type Checks, type Probe, type Sample } from './probe.js';
import type { Values } from './writes.js';

const DECADE_LEASE = { leaseMs: 3650 * 86_400_000 };
const HUGE_TIMES = [2 ** 31, DECADE_LEASE.leaseMs, Number.MAX_SAFE_INTEGER];
const TOKENS = ['0', '-_', 'Z'.repeat(32)];
const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
const ODD_LABELS = [
  '',
  ' two\nlines\r\n\t',
  `'); DROP TABLE records; -- "\\" $1 %s {slot} *?[a]`,
  'NULL',
  'žluťoučký 支払い 💳 \u2028\uFEFF\u0001',
  '€'.repeat(20_000),
];

/** Takes a record through its life, with these values in its claim and in every write. */
async function assertKept(
  probe: Probe,
  claim: Partial<Claim>,
  values: Partial<Values> = {},
): Promise<void> {
  let sample = await probe.running(claim);
  await probe.assertStored(sample);
  for (const write of ['endLease', 'takeOver', 'append', 'renew', 'finish'] as const) {
    await sleep(2 * SLACK_MS);
    // A takeover needs a token of its own, or the append would be a repeat.
    sample = await probe.write(sample, write, write === 'takeOver' ? {} : values);
    await probe.assertStored(sample);
    await probe.assertListed([sample]);
  }
  await sleep(SLACK_MS);
  await probe.assertStored(sample);
}

/** Appends short and long texts, under tokens whose length changes now and then. */
async function grow(probe: Probe, claim: Sample): Promise<Sample> {
  let sample = claim;
  for (const [at, length] of [5, 900, 900, 0, 5, 9000, 140_000, 5].entries()) {
    const next = newOwner().slice(at % 3 === 2 ? 1 : 0);
    sample = await probe.write(sample, 'append', { next, text: String(at).repeat(length) });
    await probe.assertStored(sample);
  }
  return sample;
}

export const VALUE_CHECKS: Checks = {
  'a record of the first format keeps its version and its age through every write': (probe) =>
    assertKept(probe, { version: 1 }),

  'an owner token is kept as it is, whatever its length': (probe) =>
    Promise.all(TOKENS.map((owner) => assertKept(probe, { owner }, { next: owner }))),

  'a label comes back as it was given, by a claim or an append': (probe) =>
    Promise.all(ODD_LABELS.map((text) => assertKept(probe, { label: text }, { text, leaseMs: 0 }))),

  async 'a label keeps many appends in order, through a renewal and a takeover'(probe) {
    let sample = await grow(probe, await probe.running());
    for (const write of ['renew', 'endLease', 'takeOver', 'append', 'finish'] as const) {
      sample = await probe.write(sample, write);
      await probe.assertStored(sample);
      await probe.assertListed([sample]);
    }
  },

  async 'appended text ends with its record, whether that is released, finished or expires'(probe) {
    const { id } = probe.absent();
    for (const ending of ['release', 'finish', 'endLease', 'release'] as const) {
      const sample = await grow(probe, await probe.running({ id, ttlMs: 1, keepMs: 1 }));
      await probe.write(sample, ending);
      await sleep(2 * SLACK_MS);
    }
  },

  'times far past 32 bits are kept': (probe) =>
    Promise.all(HUGE_TIMES.map((ms) => assertKept(probe, { ttlMs: ms, keepMs: ms }, DECADE_LEASE))),

  async 'a result comes back byte for byte, be it empty, binary or 9 MiB'(probe) {
    const random = [0, 3000, 70_000, 9 * 1024 * 1024].map((size) => randomBytes(size));
    const results = [EVERY_BYTE, EVERY_BYTE.subarray(200, 210), ...random];
    await Promise.all(results.map((result) => assertKept(probe, {}, { result })));
  },

  async 'ids that differ only in case or punctuation name different records'(probe) {
    const rest = newHash().slice(1);
    for (const first of 'aA-_') await probe.running({ id: first + rest });
  },

  async 'a record of a newer format is reported with its version, and stays'(probe) {
    const { id, version } = await probe.running({ version: FORMAT_VERSION + 1 });
    assert.equal((await probe.claim(probe.absent({ id })))?.version, version);
    assert.equal((await probe.backend.read(id))?.version, version);
  },
};
