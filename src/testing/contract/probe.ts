import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  FORMAT_VERSION,
  type Claim,
  type IdempotencyBackend,
  type UnfinishedRecord,
} from '../../core/backend.js';

/** Longer than any check takes. */
export const LONG_MS = 600_000;
/** A time that a check waits out. */
export const SHORT_MS = 300;
/** Allows for rounding, and for a server whose clock ticks a little unlike ours. */
export const SLACK_MS = 20;
/** A result for which a backend may take another path. */
export const LARGE_BYTES = 300_000;
const POLL_MS = 20;

export type Checks = Readonly<Record<string, (probe: Probe) => Promise<void>>>;

/** The backend acted somewhere between these two readings of our clock. */
export interface Span {
  readonly from: number;
  readonly to: number;
}

export type Claimed = Claim & Span;

export function newOwner(): string {
  return randomBytes(15).toString('base64url');
}

export function newHash(): string {
  return randomBytes(32).toString('base64url');
}

export async function timed(write: () => Promise<boolean>): Promise<Span> {
  const from = performance.now();
  assert.equal(await write(), true, 'The write was refused.');
  return { from, to: performance.now() };
}

/**
 * Asserts that something ends `afterMs` after `start`. A slow machine widens the window in which
 * either answer is right, so it cannot fail a sound backend.
 */
async function assertEnds(
  what: string,
  start: Span,
  afterMs: number,
  lasts: () => Promise<boolean>,
): Promise<void> {
  for (;;) {
    const askedAt = performance.now();
    if (!(await lasts())) break;
    assert.ok(askedAt < start.to + afterMs + SLACK_MS, `${what} outlasted its ${afterMs} ms.`);
    await sleep(POLL_MS);
  }
  const lastedMs = Math.round(performance.now() - start.from);
  assert.ok(lastedMs > afterMs - SLACK_MS, `${what} ended after ${lastedMs} of ${afterMs} ms.`);
}

/** Makes and examines the records of one check. Their ids are random, so a server can be shared. */
export class Probe {
  private readonly ids = new Set<string>();

  constructor(readonly backend: IdempotencyBackend) {}

  newClaim(given: Partial<Claim> = {}): Claim {
    const claim = {
      id: newHash(),
      version: FORMAT_VERSION,
      fingerprint: newHash(),
      owner: newOwner(),
      label: `["service","","contract","${newOwner()}"]\n"contract"`,
      leaseMs: LONG_MS,
      ttlMs: LONG_MS,
      keepMs: LONG_MS,
      ...given,
    };
    this.ids.add(claim.id);
    return claim;
  }

  async running(given?: Partial<Claim>): Promise<Claimed> {
    const claim = this.newClaim(given);
    const from = performance.now();
    assert.equal(await this.backend.claim(claim), undefined, 'A free id was not granted.');
    return { ...claim, from, to: performance.now() };
  }

  async lapsed(given?: Partial<Claim>): Promise<Claimed> {
    const claim = await this.running(given);
    await timed(() => this.backend.renew(claim.id, claim.owner, 0));
    return claim;
  }

  async finished(result: Buffer, given?: Partial<Claim>): Promise<Claimed> {
    const claim = await this.running(given);
    await timed(() => this.backend.finish(claim.id, claim.owner, result));
    return claim;
  }

  /** Gives the claim as the record should be after the append. */
  async appended(
    claim: Claim,
    text: string,
    { owner = newOwner(), leaseMs = LONG_MS } = {},
  ): Promise<Claimed> {
    const span = await timed(() =>
      this.backend.append(claim.id, claim.owner, owner, leaseMs, text),
    );
    return { ...claim, ...span, owner, label: claim.label + text };
  }

  async assertUnfinished(claim: Claim, leaseHeld: boolean, owner = claim.owner): Promise<void> {
    const record = (await this.backend.read(claim.id)) as UnfinishedRecord | undefined;
    assert.ok(record, 'The record is gone.');
    assert.equal(record.result, undefined, 'The record is finished.');
    assert.deepEqual(
      [record.version, record.fingerprint, record.owner, record.label, record.leaseHeld],
      [claim.version, claim.fingerprint, owner, claim.label, leaseHeld],
    );
  }

  /** Looks both ways: a retry sees the record through `claim`, a waiter through `read`. */
  async assertFinished(claim: Claim, result: Buffer, owner = claim.owner): Promise<void> {
    const { backend } = this;
    const { id } = claim;
    for (const record of [await backend.read(id), await backend.claim(this.newClaim({ id }))]) {
      assert.ok(record, 'The record is gone.');
      assert.ok(Buffer.isBuffer(record.result), 'The record has no Buffer as its result.');
      assert.ok(record.result.equals(result), 'The record has another result.');
      assert.deepEqual(
        [record.version, record.fingerprint, record.owner],
        [claim.version, claim.fingerprint, owner],
      );
    }
  }

  async assertAbsent({ id }: Claim): Promise<void> {
    assert.equal(await this.backend.read(id), undefined, 'The record is still there.');
  }

  assertExpires({ id }: Claim, start: Span, afterMs: number): Promise<void> {
    return assertEnds('The record', start, afterMs, async () => !!(await this.backend.read(id)));
  }

  assertLeaseEnds({ id }: Claim, start: Span, afterMs: number): Promise<void> {
    return assertEnds('The lease', start, afterMs, async () => {
      const record = await this.backend.read(id);
      assert.ok(record && !record.result, 'The record went with its lease.');
      return record.leaseHeld;
    });
  }

  /** Walks every page, and keeps the records of `claims`. */
  async listed(
    claims: readonly Claim[],
    limit: number,
    afterPage?: (records: UnfinishedRecord[]) => Promise<unknown>,
  ): Promise<UnfinishedRecord[]> {
    const fingerprints = new Set(claims.map((claim) => claim.fingerprint));
    const found: UnfinishedRecord[] = [];
    let cursor: string | undefined;
    do {
      const page = await this.backend.listLapsed(limit, cursor);
      assert.ok(page.records.length <= limit, `A page has more than ${limit} records.`);
      const ours = page.records.filter((record) => fingerprints.has(record.fingerprint));
      assert.ok(found.push(...ours) <= claims.length, 'A record was listed twice.');
      await afterPage?.(ours);
      cursor = page.cursor;
    } while (cursor !== undefined);
    return found;
  }

  /** Leaves nothing for an operator to find, and no large result. */
  async cleanUp(): Promise<void> {
    const { backend } = this;
    await Promise.allSettled(
      Array.from(this.ids, async (id) => {
        const record = await backend.read(id);
        if (record?.result) await backend.resolve(id, { owner: record.owner, finished: true });
        else if (record) await backend.release(id, record.owner);
      }),
    );
  }
}
