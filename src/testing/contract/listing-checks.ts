import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Claim } from '../../core/backend.js';
import { LONG_MS, SLACK_MS, timed, type Checks, type Probe } from './probe.js';

const RESULT = Buffer.from('201 paid');

function ownersOf(records: readonly { owner: string }[]): string[] {
  return records.map(({ owner }) => owner).sort();
}

function manyLapsed(probe: Probe, count: number): Promise<Claim[]> {
  return Promise.all(Array.from({ length: count }, () => probe.lapsed()));
}

export const LISTING_CHECKS: Checks = {
  async 'the list holds the unfinished records without a lease, and no others'(probe) {
    const { backend } = probe;
    const ranOut = await probe.running({ leaseMs: 1 });
    const [ended, renewed, finished, released, taken] = await manyLapsed(probe, 5);
    await timed(() => backend.renew(renewed!.id, renewed!.owner, LONG_MS));
    await timed(() => backend.finish(finished!.id, finished!.owner, RESULT));
    await timed(() => backend.release(released!.id, released!.owner));
    await timed(() => backend.takeOver(taken!.id, taken!.owner, 'next', LONG_MS));
    const others = [renewed!, finished!, released!, taken!, await probe.running()];
    await sleep(2 * SLACK_MS);

    const listed = await probe.listed([ranOut, ended!, ...others], 100);
    assert.deepEqual(ownersOf(listed), ownersOf([ranOut, ended!]));
    const record = listed.find(({ owner }) => owner === ranOut.owner)!;
    assert.deepEqual(
      [record.version, record.fingerprint, record.label, record.leaseHeld, record.result],
      [ranOut.version, ranOut.fingerprint, ranOut.label, false, undefined],
    );
    assert.ok(record.ageMs >= SLACK_MS, `Its age is ${record.ageMs} ms.`);
  },

  async 'a record that lapses again after a takeover is listed under its new owner'(probe) {
    const claim = await probe.lapsed();
    await timed(() => probe.backend.takeOver(claim.id, claim.owner, 'next', 1));
    await sleep(2 * SLACK_MS);
    assert.deepEqual(ownersOf(await probe.listed([claim], 100)), ['next']);
  },

  async 'pages of any size list each record once'(probe) {
    const claims = await manyLapsed(probe, 30);
    for (const limit of [1, 7, 30, 1000]) {
      assert.deepEqual(ownersOf(await probe.listed(claims, limit)), ownersOf(claims));
    }
  },

  async 'freeing the records of each page makes the walk miss none'(probe) {
    const claims = await manyLapsed(probe, 30);
    const ids = new Map(claims.map(({ owner, id }) => [owner, id]));
    const listed = await probe.listed(claims, 4, (records) =>
      Promise.all(records.map(({ owner }) => probe.backend.release(ids.get(owner)!, owner))),
    );
    assert.deepEqual(ownersOf(listed), ownersOf(claims));
  },

  async 'new records and repeated ends of a lease make the walk list none twice'(probe) {
    const claims = await manyLapsed(probe, 12);
    const listed = await probe.listed(claims, 5, async (records) => {
      if (records.length === 0) return;
      await probe.lapsed();
      await Promise.all(claims.map(({ id, owner }) => probe.backend.renew(id, owner, 0)));
    });
    assert.deepEqual(ownersOf(listed), ownersOf(claims));
  },
};
