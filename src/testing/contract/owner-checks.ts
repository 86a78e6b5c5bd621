import assert from 'node:assert/strict';
import type { Claim } from '../../core/backend.js';
import { LARGE_BYTES, LONG_MS, newOwner, timed, type Checks, type Probe } from './probe.js';

const FIRST = Buffer.from('first');
const SECOND = Buffer.from('second');

/** Asserts that no write in the name of `owner` counts. */
export async function assertPowerless(probe: Probe, id: string, owner: string): Promise<void> {
  const { backend } = probe;
  const replacement = { owner: newOwner(), result: SECOND, ttlMs: LONG_MS };
  const answers = {
    renew: await backend.renew(id, owner, LONG_MS),
    endLease: await backend.renew(id, owner, 0),
    append: await backend.append(id, owner, newOwner(), LONG_MS, 'more'),
    finish: await backend.finish(id, owner, SECOND),
    release: await backend.release(id, owner),
    takeOver: await backend.takeOver(id, owner, newOwner(), LONG_MS),
    resolve: await backend.resolve(id, { owner, finished: false }, replacement),
    replace: await backend.resolve(id, { owner, finished: true }, replacement),
    free: await backend.resolve(id, { owner, finished: false }),
    freeFinished: await backend.resolve(id, { owner, finished: true }),
  };
  for (const [write, answer] of Object.entries(answers)) {
    assert.equal(answer, false, `${write} counted for somebody who does not own the record.`);
  }
}

function resolveAs(probe: Probe, claim: Claim, finished: boolean, to: string): Promise<boolean> {
  const revision = { owner: claim.owner, finished };
  return probe.backend.resolve(claim.id, revision, { owner: to, result: SECOND, ttlMs: LONG_MS });
}

export const OWNER_CHECKS: Checks = {
  async 'no write counts without the owner token'(probe) {
    const owner = `a${newOwner()}`;
    const running = await probe.running({ owner });
    const lapsed = await probe.lapsed({ owner });
    const finished = await probe.finished(FIRST, { owner });
    for (const other of [newOwner(), owner.slice(0, -1), `${owner}0`, `A${owner.slice(1)}`]) {
      for (const { id } of [running, lapsed, finished]) await assertPowerless(probe, id, other);
    }
    await probe.assertUnfinished(running, true);
    await probe.assertUnfinished(lapsed, false);
    await probe.assertFinished(finished, FIRST);
  },

  async 'no write but a claim makes a record'(probe) {
    const claim = probe.newClaim();
    await assertPowerless(probe, claim.id, claim.owner);
    await probe.assertAbsent(claim);
  },

  async 'a renewal with 0 ends the lease at once, and another brings it back'(probe) {
    const claim = await probe.lapsed();
    await probe.assertUnfinished(claim, false);
    await timed(() => probe.backend.renew(claim.id, claim.owner, 0));
    await timed(() => probe.backend.renew(claim.id, claim.owner, LONG_MS));
    await probe.assertUnfinished(claim, true);
  },

  async 'the owner finishes with or without a lease'(probe) {
    for (const claim of [await probe.running(), await probe.lapsed()]) {
      await timed(() => probe.backend.finish(claim.id, claim.owner, FIRST));
      await probe.assertFinished(claim, FIRST);
    }
  },

  async 'a repeat of a finish succeeds, and the first result stays'(probe) {
    for (const length of [10, LARGE_BYTES]) {
      const claim = await probe.running();
      const first = Buffer.alloc(length, 'a');
      const finish = (result: Buffer): Promise<unknown> =>
        timed(() => probe.backend.finish(claim.id, claim.owner, result));
      await Promise.all([finish(first), finish(first)]);
      await finish(Buffer.alloc(length, 'b'));
      await probe.assertFinished(claim, first);
    }
  },

  async 'a finished record cannot be renewed, appended to, released or taken over'(probe) {
    const { backend } = probe;
    const claim = await probe.lapsed();
    const { id, owner } = claim;
    await timed(() => backend.finish(id, owner, FIRST));
    assert.equal(await backend.renew(id, owner, LONG_MS), false);
    assert.equal(await backend.renew(id, owner, 0), false);
    assert.equal(await backend.append(id, owner, newOwner(), LONG_MS, 'more'), false);
    assert.equal(await backend.release(id, owner), false);
    assert.equal(await backend.takeOver(id, owner, newOwner(), LONG_MS), false);
    await probe.assertFinished(claim, FIRST);
  },

  async "a release frees the id, and its repeat leaves the next owner's record"(probe) {
    for (const claim of [await probe.running(), await probe.lapsed()]) {
      await timed(() => probe.backend.release(claim.id, claim.owner));
      await probe.assertAbsent(claim);
      const next = await probe.running({ id: claim.id });
      await assertPowerless(probe, claim.id, claim.owner);
      await probe.assertUnfinished(next, true);
    }
  },

  async 'a record with a lease cannot be taken over or resolved'(probe) {
    const claim = await probe.running();
    const { id, owner } = claim;
    assert.equal(await probe.backend.takeOver(id, owner, newOwner(), LONG_MS), false);
    assert.equal(await resolveAs(probe, claim, false, newOwner()), false);
    assert.equal(await probe.backend.resolve(id, { owner, finished: false }), false);
    await probe.assertUnfinished(claim, true);
  },

  async 'a takeover revokes the old owner, and its repeat succeeds'(probe) {
    const claim = await probe.lapsed();
    const next = newOwner();
    await timed(() => probe.backend.takeOver(claim.id, claim.owner, next, LONG_MS));
    await timed(() => probe.backend.takeOver(claim.id, claim.owner, next, LONG_MS));
    await assertPowerless(probe, claim.id, claim.owner);
    assert.equal((await probe.backend.claim(claim))?.owner, next);
    await probe.assertUnfinished(claim, true, next);
    await timed(() => probe.backend.finish(claim.id, next, FIRST));
    await probe.assertFinished(claim, FIRST, next);
  },

  async 'an append adds its text and revokes the old owner, with or without a lease'(probe) {
    for (const first of [await probe.running(), await probe.lapsed()]) {
      let claim: Claim = first;
      for (const owner of ['a', 'Z'.repeat(32), newOwner()]) {
        const former = claim.owner;
        claim = await probe.appended(claim, `\n${owner}`, { owner });
        await assertPowerless(probe, claim.id, former);
        await probe.assertUnfinished(claim, true);
      }
      await timed(() => probe.backend.finish(claim.id, claim.owner, FIRST));
      await probe.assertFinished(claim, FIRST);
    }
  },

  async 'a repeat of an append succeeds, and adds nothing'(probe) {
    const claim = await probe.running();
    const owner = newOwner();
    const append = (): Promise<Claim> => probe.appended(claim, 'more', { owner });
    await Promise.all([append(), append()]);
    await probe.assertUnfinished(await append(), true);
  },

  async 'of takeovers, appends, resolutions and a late finish at once, exactly one counts'(probe) {
    const { backend } = probe;
    const race = async (round: number): Promise<void> => {
      const claim = await probe.lapsed();
      const writes = [
        () => backend.takeOver(claim.id, claim.owner, newOwner(), LONG_MS),
        () => backend.takeOver(claim.id, claim.owner, newOwner(), LONG_MS),
        () => backend.append(claim.id, claim.owner, newOwner(), LONG_MS, 'more'),
        () => resolveAs(probe, claim, false, newOwner()),
        () => backend.finish(claim.id, claim.owner, FIRST),
      ];
      const answers = await Promise.all(
        writes.map((_, at) => writes[(at + round) % writes.length]!()),
      );
      assert.equal(answers.filter(Boolean).length, 1, `The answers were ${answers.join(', ')}.`);
    };
    await Promise.all(Array.from({ length: 20 }, (_, round) => race(round)));
  },

  async 'a resolution gives a result and revokes the owner, and its repeat succeeds'(probe) {
    for (const finished of [false, true]) {
      const claim = await (finished ? probe.finished(FIRST) : probe.lapsed());
      const operator = newOwner();
      await timed(() => resolveAs(probe, claim, finished, operator));
      await timed(() => resolveAs(probe, claim, finished, operator));
      await assertPowerless(probe, claim.id, claim.owner);
      await probe.assertFinished(claim, SECOND, operator);
    }
  },

  async 'a resolution without a result frees the id'(probe) {
    for (const finished of [false, true]) {
      const claim = await (finished ? probe.finished(FIRST) : probe.lapsed());
      await timed(() => probe.backend.resolve(claim.id, { owner: claim.owner, finished }));
      await probe.assertAbsent(claim);
      await probe.assertUnfinished(await probe.running({ id: claim.id }), true);
    }
  },

  async 'a resolution fails if the record is not in the state that was seen'(probe) {
    const lapsed = await probe.lapsed();
    const done = await probe.finished(FIRST);
    for (const claim of [lapsed, done]) {
      const finished = claim !== done;
      assert.equal(await resolveAs(probe, claim, finished, newOwner()), false);
      assert.equal(await probe.backend.resolve(claim.id, { owner: claim.owner, finished }), false);
    }
    await probe.assertUnfinished(lapsed, false);
    await probe.assertFinished(done, FIRST);
  },
};
