import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Claim, IdempotencyBackend, StoredRecord } from '../../core/backend.js';
import { FORMAT_VERSION } from '../../core/backend.js';
import { RULES, WRITES, writesTo, type State, type Values, type Write } from './writes.js';

/** Longer than any check takes. */
const LONG_MS = 600_000;
const POLL_MS = 20;
export const BRIEF = { ttlMs: 1, keepMs: 1 };
/** Allows for rounding, and for a server whose clock ticks a little unlike ours. */
export const SLACK_MS = 20;
/** A backend may take another path for a large result. */
export const RESULT_SIZES = [10, 300_000];

type Visitor = (sample: Sample) => Promise<unknown>;
export type Checks = Record<string, (probe: Probe) => Promise<unknown>>;

/** The backend acted somewhere between these two readings of our clock. */
export type Span = readonly [from: number, to: number];

/** A record as it should be. */
export interface Sample extends Claim {
  readonly state: State;
  readonly result?: Buffer | undefined;
  readonly claimed: Span;
  readonly written?: Span;
  /** The lease did not end before this reading of our clock. */
  readonly leasedUntil?: number | undefined;
}

export const newOwner = (): string => randomBytes(15).toString('base64url');
export const newHash = (): string => randomBytes(32).toString('base64url');

export function atOnce<T>(length: number, task: (index: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length }, (_, index) => task(index)));
}

function newValues(given?: Partial<Values>): Values {
  const content = { next: newOwner(), text: '\nmore', result: randomBytes(10) };
  return { ...content, leaseMs: LONG_MS, ttlMs: LONG_MS, ...given };
}

/** The record that a write has left does not expire before this reading of our clock. */
function earliestEnd(after: Sample, write: Write, values: Values): number {
  const [claimedAt] = after.claimed;
  if (after.state === 'absent') return Infinity;
  if (after.state !== 'finished') return Math.max(claimedAt + after.keepMs, after.leasedUntil!);
  return write === 'replace' ? after.written![0] + values.ttlMs : claimedAt + after.ttlMs;
}

export function assertMatches(record: StoredRecord | undefined, sample: Sample, askedAt = 0): void {
  if (sample.state === 'absent') return assert.equal(record, undefined, 'The record is there.');
  assert.ok(record, 'The record is gone.');
  for (const field of ['version', 'fingerprint', 'owner'] as const) {
    assert.equal(record[field], sample[field]);
  }
  assert.ok(isDeepStrictEqual(record.result, sample.result), 'The record has another result.');
  if (record.result) return;
  const { label, leaseHeld, ageMs, lapsedMs = 0 } = record;
  assert.deepEqual(
    [label, leaseHeld, typeof ageMs],
    [sample.label, sample.state === 'running', 'number'],
  );
  const [atLeast, atMost] = [askedAt - sample.claimed[1], performance.now() - sample.claimed[0]];
  assert.ok(ageMs >= atLeast - SLACK_MS && ageMs <= atMost + SLACK_MS, `Its age is ${ageMs} ms.`);
  if (leaseHeld) return;
  const lapsedAtMost = performance.now() - (sample.leasedUntil ?? sample.claimed[0]);
  assert.ok(lapsedMs >= 0 && lapsedMs <= lapsedAtMost + SLACK_MS, `Its lapsedMs is ${lapsedMs}.`);
}

/** Makes and examines the records of one check. Their ids are random, so a server can be shared. */
export class Probe {
  private readonly ids = new Set<string>();

  constructor(readonly backend: IdempotencyBackend) {}

  absent(given?: Partial<Claim>): Sample {
    const names = { id: given?.id ?? newHash(), fingerprint: newHash(), owner: newOwner() };
    const label = `["service","","contract","${newOwner()}"]\n"contract"`;
    const times = { leaseMs: LONG_MS, ttlMs: LONG_MS, keepMs: LONG_MS };
    const claim = { ...names, ...times, label, version: FORMAT_VERSION, ...given };
    this.ids.add(names.id);
    return { ...claim, state: 'absent', claimed: [performance.now(), Infinity] };
  }

  /** Passes on only the fields of a claim, and not the rest of the sample. */
  claim(sample: Sample): Promise<StoredRecord | undefined> {
    const { id, version, fingerprint, owner, label, leaseMs, ttlMs, keepMs } = sample;
    return this.backend.claim({ id, version, fingerprint, owner, label, leaseMs, ttlMs, keepMs });
  }

  async running(given?: Partial<Claim>): Promise<Sample> {
    const sample = this.absent(given);
    assert.equal(await this.claim(sample), undefined, 'A free id was not granted.');
    const [from] = sample.claimed;
    const leasedUntil = from + sample.leaseMs;
    return { ...sample, state: 'running', claimed: [from, performance.now()], leasedUntil };
  }

  async lapsed(given?: Partial<Claim>): Promise<Sample> {
    return this.write(await this.running(given), 'endLease');
  }

  async finished(given?: Partial<Claim>): Promise<Sample> {
    return this.write(await this.running(given), 'finish');
  }

  send(sample: Sample, write: Write, given?: Partial<Values>): Promise<boolean> {
    return writesTo(this.backend, sample, newValues(given))[write]();
  }

  /** Asserts that the write counts, and gives the record as it should be afterwards. */
  async write(sample: Sample, write: Write, given?: Partial<Values>): Promise<Sample> {
    const { leaves, handsOver } = RULES[write];
    const state = leaves === 'running' && given?.leaseMs === 0 ? 'lapsed' : leaves;
    const values = newValues(given);
    const from = performance.now();
    const counted = await this.send(sample, write, values);
    const owner = handsOver ? values.next : sample.owner;
    const label = write === 'append' ? sample.label + values.text : sample.label;
    // An owner's first result stays.
    const saved = handsOver ? values.result : (sample.result ?? values.result);
    const result = state === 'finished' ? saved : undefined;
    // Ending a lease that has run out may leave the time at which it did.
    const endedAt = Math.min(from, sample.leasedUntil ?? from);
    const leasedUntil = state === 'running' ? from + values.leaseMs : endedAt;
    const written: Span = [from, performance.now()];
    const after = { ...sample, state, owner, label, result, written, leasedUntil };
    // A write may arrive twice, and the repeat is refused if what the first has left has expired.
    const isRepeatTooLate =
      !counted &&
      performance.now() + SLACK_MS >= earliestEnd(after, write, values) &&
      !(await this.backend.read(sample.id));
    if (!isRepeatTooLate) assert.equal(counted, true, `${write} was refused.`);
    return after;
  }

  /** Looks at a result both ways: a retry sees it through `claim`, a waiter through `read`. */
  async assertStored(sample: Sample): Promise<void> {
    const { id } = sample;
    const askedAt = performance.now();
    assertMatches(await this.backend.read(id), sample, askedAt);
    if (sample.result) assertMatches(await this.claim(this.absent({ id })), sample);
  }

  /** Asserts that `writes` in the name of `owner` are refused, and change nothing. */
  async assertRefused(sample: Sample, owner: string, writes = WRITES): Promise<void> {
    for (const write of writes) {
      assert.equal(await this.send({ ...sample, owner }, write), false, `${write} counted.`);
    }
    await this.assertStored(sample);
  }

  /** Walks every page, and asserts that of `samples` the lapsed ones appear once, and no others. */
  async assertListed(samples: Sample[], limit = 100, onListed?: Visitor): Promise<void> {
    const awaited = new Set(samples.filter(({ state }) => state === 'lapsed'));
    const askedAt = performance.now();
    let cursor: string | undefined;
    do {
      const page = await this.backend.listLapsed(limit, cursor);
      assert.ok(page.records.length <= limit, `A page has more than ${limit} records.`);
      for (const record of page.records) {
        const sample = samples.find(({ fingerprint }) => fingerprint === record.fingerprint);
        if (!sample) continue;
        assertMatches(record, sample, askedAt);
        assert.ok(awaited.delete(sample), 'A record was listed twice, or has not lapsed.');
        await onListed?.(sample);
      }
      cursor = page.cursor;
    } while (cursor !== undefined);
    assert.equal(awaited.size, 0, `${awaited.size} lapsed records were not listed.`);
  }

  /**
   * Asserts that the lease or the record ends `afterMs` after the sample's last write. A slow machine
   * widens the window in which either answer is right, so it cannot fail a sound backend.
   */
  async assertEnds(what: 'lease' | 'record', sample: Sample, afterMs: number): Promise<void> {
    const [from, to] = sample.written ?? sample.claimed;
    for (; ; await sleep(POLL_MS)) {
      const askedAt = performance.now();
      const record = await this.backend.read(sample.id);
      assert.ok(what === 'record' || (record && !record.result), 'The record went with its lease.');
      if (!record || (what === 'lease' && !record.result && !record.leaseHeld)) break;
      assert.ok(askedAt < to + afterMs + SLACK_MS, `The ${what} outlasted ${afterMs} ms.`);
    }
    const lastedMs = Math.round(performance.now() - from);
    assert.ok(
      lastedMs > afterMs - SLACK_MS,
      `The ${what} ended after ${lastedMs} of ${afterMs} ms.`,
    );
  }

  /** Leaves nothing for an operator to find, and no large result. */
  async cleanUp(): Promise<void> {
    const remove = async (id: string): Promise<void> => {
      const record = await this.backend.read(id);
      if (record?.result) await this.backend.resolve(id, { owner: record.owner, finished: true });
      else if (record) await this.backend.release(id, record.owner);
    };
    await Promise.allSettled(Array.from(this.ids, remove));
  }
}
