import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertPowerless } from './owner-checks.js';
import {
  LARGE_BYTES,
  LONG_MS,
  newOwner,
  SHORT_MS,
  SLACK_MS,
  timed,
  type Checks,
  type Claimed,
  type Probe,
  type Span,
} from './probe.js';

const RESULT = Buffer.from('201 paid');
const TEN_YEARS_MS = 3650 * 86_400_000;
const BRIEF = { ttlMs: 1, keepMs: 1 };

type Ending = (probe: Probe, claim: Claimed) => Promise<boolean>;

const RESULTS = [RESULT, Buffer.alloc(LARGE_BYTES)];

/** The writes that start a TTL anew. An unfinished record has its own, so `LONG_MS` must not count. */
const RESTARTS = RESULTS.flatMap((result): Ending[] => [
  ({ backend }, { id, owner }) => backend.finish(id, owner, result, true),
  ({ backend }, { id, owner }) =>
    backend.resolve(id, { owner, finished: false }, { owner: 'operator', result, ttlMs: LONG_MS }),
]);

/** The claim, unless the machine was so slow that the TTL may have started anew. */
function startOfTtl(claim: Claimed, ended: Span): Span {
  const inTime = ended.to < claim.from + claim.ttlMs - SLACK_MS;
  return inTime ? claim : { from: claim.from, to: ended.to };
}

export const TIME_CHECKS: Checks = {
  async 'a lease runs out after leaseMs, and the record stays'(probe) {
    const claim = await probe.running({ leaseMs: SHORT_MS });
    await probe.assertLeaseEnds(claim, claim, SHORT_MS);
  },

  async 'a renewal, an append and a takeover count the lease from now'(probe) {
    const { backend } = probe;
    const [held, grown] = [await probe.running(), await probe.running()];
    const lapsed = await probe.lapsed();
    await sleep(SHORT_MS / 2);
    const renewed = await timed(() => backend.renew(held.id, held.owner, SHORT_MS));
    const taken = await timed(() => backend.takeOver(lapsed.id, lapsed.owner, 'next', SHORT_MS));
    const appended = await probe.appended(grown, 'more', { leaseMs: SHORT_MS });
    await Promise.all([
      probe.assertLeaseEnds(held, renewed, SHORT_MS),
      probe.assertLeaseEnds(grown, appended, SHORT_MS),
      probe.assertLeaseEnds(lapsed, taken, SHORT_MS),
    ]);
  },

  async 'an unfinished record outlives its lease and its TTL, until keepMs'(probe) {
    const claim = await probe.running({ leaseMs: 1, ttlMs: 1, keepMs: SHORT_MS });
    await probe.assertExpires(claim, claim, SHORT_MS);
  },

  async 'an unfinished record outlives keepMs while it has a lease'(probe) {
    const claim = await probe.running({ ...BRIEF, leaseMs: SHORT_MS });
    await probe.assertExpires(claim, claim, SHORT_MS);
  },

  async 'past keepMs, a record ends with the lease that was renewed last'(probe) {
    const claim = await probe.running(BRIEF);
    const renewed = await timed(() => probe.backend.renew(claim.id, claim.owner, SHORT_MS));
    await probe.assertExpires(claim, renewed, SHORT_MS);
  },

  async 'a renewal, an append and a takeover keep a record past its first expiry'(probe) {
    const { backend } = probe;
    const times = { leaseMs: 1, ttlMs: 1, keepMs: SHORT_MS };
    const [first, second] = [await probe.running(times), await probe.running(times)];
    const third = await probe.running(times);
    await sleep(SLACK_MS);
    const renewed = await backend.renew(first.id, first.owner, LONG_MS);
    const taken = await backend.takeOver(second.id, second.owner, 'next', LONG_MS);
    const appended = await backend.append(third.id, third.owner, 'next', LONG_MS, '');
    const late = performance.now() > first.from + SHORT_MS - SLACK_MS;
    assert.ok(late || (renewed && taken && appended), 'A write to a live record was refused.');
    await sleep(SHORT_MS);
    if (renewed) await probe.assertUnfinished(first, true);
    if (taken) await probe.assertUnfinished(second, true, 'next');
    if (appended) await probe.assertUnfinished(third, true, 'next');
  },

  async 'a finished record lives until ttlMs after its claim'(probe) {
    await Promise.all(
      RESULTS.map(async (result) => {
        const claim = await probe.lapsed({ ttlMs: 2 * SHORT_MS });
        await sleep(SHORT_MS / 2);
        const ended = await timed(() => probe.backend.finish(claim.id, claim.owner, result));
        await probe.assertExpires(claim, startOfTtl(claim, ended), claim.ttlMs);
      }),
    );
  },

  async 'a record that finishes after its TTL lives for ttlMs from then'(probe) {
    await Promise.all(
      RESULTS.map(async (result) => {
        const claim = await probe.lapsed({ ttlMs: SHORT_MS });
        await sleep(SHORT_MS + SLACK_MS);
        await probe.assertExpires(
          claim,
          await timed(() => probe.backend.finish(claim.id, claim.owner, result)),
          SHORT_MS,
        );
      }),
    );
  },

  async 'a finish with restartTtl and a resolution start the TTL anew'(probe) {
    await Promise.all(
      RESTARTS.map(async (end) => {
        const claim = await probe.lapsed({ ttlMs: 2 * SHORT_MS });
        await sleep(SHORT_MS / 2);
        await probe.assertExpires(claim, await timed(() => end(probe, claim)), claim.ttlMs);
      }),
    );
  },

  async "a finished record that gets a new result lives for the replacement's ttlMs"(probe) {
    await Promise.all(
      RESULTS.map(async (result) => {
        const claim = await probe.finished(RESULT);
        const revision = { owner: claim.owner, finished: true };
        const replacement = { owner: newOwner(), result, ttlMs: SHORT_MS };
        await sleep(SHORT_MS / 2);
        const replaced = await timed(() => probe.backend.resolve(claim.id, revision, replacement));
        await probe.assertExpires(claim, replaced, SHORT_MS);
      }),
    );
  },

  async 'replays and repeats leave the expiry of a finished record'(probe) {
    const { backend } = probe;
    const claim = await probe.running({ ttlMs: 2 * SHORT_MS });
    const { id, owner } = claim;
    const ended = await timed(() => backend.finish(id, owner, RESULT));
    await sleep(SHORT_MS / 2);
    await backend.finish(id, owner, RESULT, true);
    // On a slow machine the record is gone by now, and this claim makes a new one.
    const retry = probe.newClaim({ id });
    if (!(await backend.claim(retry))) await backend.release(id, retry.owner);
    await probe.assertExpires(claim, startOfTtl(claim, ended), claim.ttlMs);
  },

  async 'an expired record is absent to every method, and its id can be claimed'(probe) {
    const claims = [
      await probe.running({ ...BRIEF, leaseMs: 1 }),
      await probe.finished(RESULT, BRIEF),
    ];
    await sleep(2 * SLACK_MS);
    assert.deepEqual(await probe.listed(claims, 100), []);
    for (const claim of claims) {
      await assertPowerless(probe, claim.id, claim.owner);
      await probe.assertAbsent(claim);
    }
    for (const { id } of claims) await probe.assertUnfinished(await probe.running({ id }), true);
  },

  async 'of many claims on an expired record exactly one is granted'(probe) {
    const old = await Promise.all(Array.from({ length: 10 }, () => probe.finished(RESULT, BRIEF)));
    await sleep(2 * SLACK_MS);
    for (const { id } of old) {
      const claims = Array.from({ length: 8 }, () => probe.newClaim({ id }));
      const answers = await Promise.all(claims.map((claim) => probe.backend.claim(claim)));
      assert.equal(answers.filter((record) => !record).length, 1);
      assert.ok(!answers.some((record) => record?.result), 'An expired result was returned.');
    }
  },

  async 'times far past 32 bits are kept'(probe) {
    for (const ms of [2 ** 31, TEN_YEARS_MS, Number.MAX_SAFE_INTEGER]) {
      const claim = await probe.lapsed({ ttlMs: ms, keepMs: ms });
      await timed(() => probe.backend.renew(claim.id, claim.owner, TEN_YEARS_MS));
      await sleep(SLACK_MS);
      await probe.assertUnfinished(claim, true);
      await timed(() => probe.backend.finish(claim.id, claim.owner, RESULT));
      await sleep(SLACK_MS);
      await probe.assertFinished(claim, RESULT);
    }
  },
};
