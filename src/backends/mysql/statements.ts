import type { Claim } from '../../core/backend.js';
import type { RecordOperation } from '../shared/operations.js';
import type { Decision, Head } from '../shared/record-rules.js';
import { extended, NO_CONTENT, type NewContent } from './parts.js';
import type { Row } from './rows.js';
import { byId, bytes, duration, idIn, NOW, token, type Identified, type Prepared } from './sql.js';
import type { Tables } from './tables.js';

export type Finish = Extract<RecordOperation, { action: 'finish' }>;

/** A write that counts only if the record is still as `row` shows it. */
export interface Change extends Identified {
  readonly row: Row;
  readonly head: Head;
  /** Absent if the label or the result stays. */
  readonly content?: NewContent | undefined;
  /** Set if a renewal in between makes no difference. */
  readonly ignoresLease?: boolean;
}

/** The owner of a deleted record's row. No attempt's token is this short. */
const NOBODY = '-';

export function changeOf(row: Row, decision: Decision): Change {
  const unchanged = { id: row.id, row, head: row.head };
  if (decision.step === 'delete') {
    // The record is emptied and expires now. A DELETE of several ids may scan, and wait for, other rows.
    const head = { ...row.head, owner: NOBODY, finished: true, expiresAt: 0 };
    return { ...unchanged, head, content: { ...NO_CONTENT, newParts: [] } };
  }
  if (!('head' in decision)) return unchanged;
  const { head } = decision;
  if (decision.step === 'update') {
    const content = decision.text ? extended(row, Buffer.from(decision.text)) : undefined;
    return { ...unchanged, head, content };
  }
  const whole = decision.step === 'create' ? Buffer.from(decision.label) : decision.result;
  return { ...unchanged, head, content: extended(NO_CONTENT, whole) };
}

/** The hint keeps a statement on a small table from scanning, and so locking, other records. */
const byKey = (tables: Tables): string => `${tables.records} FORCE INDEX (PRIMARY)`;

/**
 * Picks the items' rows if all of them meet `condition`, and otherwise none, because the server
 * would not say which it has written. A row that is locked, as by its owner's transaction, fails
 * the statement at once: MySQL has NOWAIT only for a SELECT, which it runs before the write.
 */
const allOrNone = (tables: Tables, items: readonly Identified[], condition: string): string =>
  `${idIn(items)} AND ${items.length} = (SELECT found FROM (SELECT COUNT(*) AS found FROM ${byKey(tables)}
    WHERE ${idIn(items)} AND ${condition} FOR UPDATE NOWAIT) AS locked)`;

const into = (tables: Tables): string =>
  `INTO ${tables.records} (id, fingerprint, owner, version, claimed_at, ttl_ms, expires_at, lease_ends_at, tail)`;

/** A row may use the columns that it has set, which is cheaper than another look at the clock. */
const rowOf = (claim: Claim): string =>
  `(${token(claim.id)},${token(claim.fingerprint)},${token(claim.owner)},${Number(claim.version)},${NOW},${duration(claim.ttlMs)},claimed_at+${duration(claim.keepMs)},claimed_at+${duration(claim.leaseMs)},${bytes(Buffer.from(claim.label))})`;

/** Inserts all of the claims, or fails. It would wait for a locked record, so a read must come first. */
export const insertClaims = (tables: Tables, claims: readonly Claim[]): string =>
  `INSERT ${into(tables)} VALUES ${claims.map(rowOf).join(',')}`;

/**
 * Inserts one claim without a read first, and waits for no lock. Only MariaDB runs the comments that
 * begin with `M!`, and only MySQL the other. MySQL's locks the gap for the id, so many such claims
 * in one statement would deadlock. MariaDB's condition is always true, and takes the last value.
 */
export function claimAlone(tables: Tables, claim: Claim): Prepared {
  const { id, fingerprint, owner, version, ttlMs, keepMs, leaseMs, label } = claim;
  const durations = [ttlMs, keepMs, leaseMs].map(duration);
  return {
    sql: `/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
      INSERT /*M! IGNORE */ ${into(tables)} SELECT ?, ?, ?, ?, ${NOW}, ?, ${NOW} + ?, ${NOW} + ?, FROM_BASE64(?)
      /*M! WHERE ? IS NOT NULL */
      /*!80000 WHERE NOT EXISTS (SELECT 1 FROM ${tables.records} WHERE id = ? FOR UPDATE NOWAIT) */`,
    values: [
      id,
      fingerprint,
      owner,
      version,
      ...durations,
      Buffer.from(label).toString('base64'),
      id,
    ],
  };
}

/** A finish needs no read first, but writes nothing if the record has parts. */
const MAY_FINISH = `finished = 0 AND chain = 0 AND ${NOW} < GREATEST(expires_at, lease_ends_at)`;

const setFinished = (tables: Tables, result: string, restartTtl: string): string =>
  `UPDATE ${byKey(tables)} SET finished = 1, tail = ${result},
    expires_at = ttl_ms + IF(${restartTtl} OR ${NOW} >= claimed_at + ttl_ms, ${NOW}, claimed_at)`;

export function finishRecords(tables: Tables, finishes: readonly Finish[]): string {
  const results = byId(finishes, ({ result }) => bytes(result));
  const restartTtls = byId(finishes, ({ restartTtl }) => restartTtl);
  const isOwn = `owner = ${byId(finishes, ({ owner }) => token(owner))} AND ${MAY_FINISH}`;
  return `${setFinished(tables, results, restartTtls)} WHERE ${allOrNone(tables, finishes, isOwn)}`;
}

/** For a finish that holds up no other call if it waits for a lock. */
export const finishAlone = (tables: Tables, finish: Finish): Prepared => ({
  sql: `${setFinished(tables, 'FROM_BASE64(?)', '?')} WHERE id = ? AND owner = ? AND ${MAY_FINISH}`,
  values: [finish.result.toString('base64'), finish.restartTtl, finish.id, finish.owner],
});

/** A label or a result changes only together with the owner or the state. */
function unchanged(tables: Tables, changes: readonly Change[]): string {
  const condition = `owner = ${byId(changes, ({ row }) => token(row.head.owner))}
    AND finished = ${byId(changes, ({ row }) => row.head.finished)}
    AND lease_ends_at = ${byId(changes, ({ row, ignoresLease }) => (ignoresLease ? 'lease_ends_at' : row.head.leaseEndsAt))}`;
  return allOrNone(tables, changes, condition);
}

const COLUMNS = Object.entries<(change: Change) => string | number | boolean | undefined>({
  fingerprint: ({ head }) => token(head.fingerprint),
  owner: ({ head }) => token(head.owner),
  version: ({ head }) => Number(head.version),
  finished: ({ head }) => head.finished,
  claimed_at: ({ head }) => head.claimedAt,
  ttl_ms: ({ head }) => duration(head.ttlMs),
  expires_at: ({ head }) => head.expiresAt,
  lease_ends_at: ({ head }) => head.leaseEndsAt,
  chain: ({ content }) => content?.chain,
  last_part: ({ content }) => content?.lastPart,
  tail: ({ content }) => content && bytes(content.tail),
});

/**
 * The column `writes` makes every row change. So a repeat waits for a durable commit of its own,
 * and the number of rows is the same with and without the flag FOUND_ROWS.
 */
function assignments(changes: readonly Change[]): string {
  const columns = COLUMNS.map(
    ([name, valueOf]) => `${name} = ${byId(changes, (change) => valueOf(change) ?? name)}`,
  );
  return `writes = writes + 1, ${columns.join(', ')}`;
}

export const updateRecords = (tables: Tables, changes: readonly Change[]): string =>
  `UPDATE ${byKey(tables)} SET ${assignments(changes)} WHERE ${unchanged(tables, changes)}`;

/** For a transaction that holds the row's lock. */
export const updateLocked = (tables: Tables, change: Change): string =>
  `UPDATE ${byKey(tables)} SET ${assignments([change])} WHERE id = ${token(change.id)}`;
