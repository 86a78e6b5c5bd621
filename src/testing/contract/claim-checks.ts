import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { FORMAT_VERSION } from '../../core/backend.js';
import { newHash, SLACK_MS, timed, type Checks } from './probe.js';

const RESULT = Buffer.from('201 paid');
const ODD_LABELS = [
  '',
  ' two\nlines\r\n\t',
  `'); DROP TABLE records; -- "\\" $1 %s {slot} *?[a]`,
  'NULL',
  'žluťoučký 支払い 💳 \u2028\uFEFF\u0001',
  '€'.repeat(20_000),
];

export const CLAIM_CHECKS: Checks = {
  async 'a claim makes an unfinished record with a lease'(probe) {
    const claim = probe.newClaim();
    await probe.assertAbsent(claim);
    await probe.assertUnfinished(await probe.running(claim), true);
  },

  async "another owner's claim gets the record and changes nothing"(probe) {
    const running = await probe.running();
    for (const first of [running, await probe.lapsed()]) {
      const record = await probe.backend.claim(probe.newClaim({ id: first.id }));
      assert.ok(record && !record.result, 'The unfinished record was not returned.');
      assert.deepEqual(
        [record.version, record.fingerprint, record.owner, record.label, record.leaseHeld],
        [first.version, first.fingerprint, first.owner, first.label, first === running],
      );
      await probe.assertUnfinished(first, first === running);
    }
  },

  async 'a repeat of a claim is granted, also while the first is under way'(probe) {
    const claim = probe.newClaim();
    await Promise.all([probe.running(claim), probe.running(claim)]);
    await probe.assertUnfinished(await probe.running(claim), true);
  },

  async 'a repeat of a claim leaves the result that its owner has saved'(probe) {
    const claim = await probe.finished(RESULT);
    await probe.backend.claim(claim);
    await probe.assertFinished(claim, RESULT);
  },

  async 'of many claims at once exactly one is granted, and the others see its record'(probe) {
    const race = async (id: string): Promise<void> => {
      const claims = Array.from({ length: 12 }, () => probe.newClaim({ id }));
      const answers = await Promise.all(
        claims.map(async (claim, index) => {
          // Some share a turn of the event loop, and some come while those are under way.
          if (index % 3 > 0) await sleep(index % 3);
          return probe.backend.claim(claim);
        }),
      );
      const winners = claims.filter((_, index) => !answers[index]);
      assert.equal(winners.length, 1, `${winners.length} claims were granted.`);
      for (const record of answers) if (record) assert.equal(record.owner, winners[0]!.owner);
      await probe.assertUnfinished(winners[0]!, true);
    };
    await Promise.all(Array.from({ length: 20 }, () => race(newHash())));
  },

  async 'many calls at once each get their own answer'(probe) {
    await Promise.all(
      Array.from({ length: 300 }, async (_, index) => {
        const result = Buffer.from(`result ${index}`);
        if (index % 2) await probe.assertUnfinished(await probe.running(), true);
        else await probe.assertFinished(await probe.finished(result), result);
      }),
    );
  },

  async 'ids that differ only in case or punctuation name different records'(probe) {
    const rest = newHash().slice(1);
    for (const first of 'aA-_') await probe.running({ id: first + rest });
  },

  async 'an owner token is kept as it is, whatever its length'(probe) {
    for (const owner of ['0', '-_', 'Z'.repeat(32)]) {
      const claim = await probe.running({ owner });
      await probe.assertUnfinished(claim, true);
      await timed(() => probe.backend.finish(claim.id, owner, RESULT));
      await probe.assertFinished(claim, RESULT);
    }
  },

  async 'a label comes back as it was given, by a claim or an append'(probe) {
    const claims = await Promise.all(
      ODD_LABELS.flatMap((label) => [
        probe.lapsed({ label }),
        probe.running({ label }).then((claim) => probe.appended(claim, label, { leaseMs: 0 })),
      ]),
    );
    for (const claim of claims) await probe.assertUnfinished(claim, false);
    const listed = await probe.listed(claims, 100);
    assert.deepEqual(
      listed.map(({ label }) => label).sort(),
      claims.map(({ label }) => label).sort(),
    );
  },

  async 'a result comes back byte for byte, be it empty, binary or 9 MiB'(probe) {
    const everyByte = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    const results = [
      Buffer.alloc(0),
      everyByte,
      everyByte.subarray(200, 210),
      ...[3000, 70_000, 9 * 1024 * 1024].map((length) => randomBytes(length)),
    ];
    await Promise.all(
      results.map(async (result) => probe.assertFinished(await probe.finished(result), result)),
    );
  },

  async 'a record of the first format keeps its version through every write'(probe) {
    const claim = await probe.appended(await probe.lapsed({ version: 1 }), 'more');
    await probe.assertUnfinished(claim, true);
    await timed(() => probe.backend.finish(claim.id, claim.owner, RESULT));
    await probe.assertFinished(claim, RESULT);
  },

  async 'a record of a newer format is reported with its version, and stays'(probe) {
    const { id, version } = await probe.running({ version: FORMAT_VERSION + 1 });
    assert.equal((await probe.backend.claim(probe.newClaim({ id })))?.version, version);
    assert.equal((await probe.backend.read(id))?.version, version);
  },

  async "a record's age counts from its claim, through every change of lease"(probe) {
    const { backend } = probe;
    const claim = await probe.running();
    await sleep(5 * SLACK_MS);
    await timed(() => backend.renew(claim.id, claim.owner, 0));
    await timed(() => backend.takeOver(claim.id, claim.owner, 'next', claim.leaseMs));
    await probe.appended({ ...claim, owner: 'next' }, 'more');
    const atLeast = performance.now() - claim.to - SLACK_MS;
    const record = await backend.read(claim.id);
    const atMost = performance.now() - claim.from + SLACK_MS;
    assert.ok(record && !record.result, 'The unfinished record is gone.');
    assert.equal(typeof record.ageMs, 'number');
    assert.ok(record.ageMs >= atLeast && record.ageMs <= atMost, `Its age is ${record.ageMs} ms.`);
  },
};
