import type { Names } from '../names.js';

// SQL that several routines share.

export const CLOCK = `floor(date_part('epoch', clock_timestamp()) * 1000)`;

/** A commit that a crash can undo would let the work run again. */
export const COMMIT_DURABLY = `IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;`;

/** What else changes when the record `r` gets its result. `restartTtl` is an SQL condition. */
export function finishing(restartTtl = 'false'): string {
  return `label = NULL, expires_at = r.ttl_ms +
      CASE WHEN ${restartTtl} OR now_ms >= r.claimed_at + r.ttl_ms THEN now_ms ELSE r.claimed_at END`;
}

export const COLUMNS =
  'claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label';

export function bytesOf(item: string): string {
  return `substring(bytes FROM ${item}.start + 1 FOR ${item}.size)`;
}

export function recordFor(item: string): string {
  return `now_ms, ${item}.ttl_ms, now_ms + ${item}.keep_ms, now_ms + ${item}.lease_ms, ${item}.version,
      ${item}.id, ${item}.detail, ${item}.owner, ${bytesOf(item)}`;
}

/** Looks first, because ON CONFLICT would wait for an owner who is about to commit. */
export function insertUnlessPresent({ records }: Names): string {
  return `IF NOT EXISTS (SELECT FROM ${records} WHERE id = item.id) THEN
      INSERT INTO ${records} (${COLUMNS})
      VALUES (${recordFor('item')})
      ON CONFLICT DO NOTHING;
    END IF;`;
}

export function leaseEnd(names: Names): string {
  return `coalesce((SELECT l.lease_ends_at FROM ${names.of('renewals')} l WHERE l.id = r.id), r.lease_ends_at)`;
}

export function describe(row: string, leaseHeld: string): string {
  return `concat_ws(',', CASE WHEN ${row}.result IS NOT NULL THEN 'finished' WHEN ${leaseHeld} THEN 'held' ELSE 'lapsed' END,
        ${row}.version, ${row}.fingerprint, ${row}.owner, greatest(now_ms - ${row}.claimed_at, 0), encode(coalesce(${row}.result, ${row}.label), 'base64'))`;
}
