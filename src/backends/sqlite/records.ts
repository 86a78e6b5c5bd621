import type { LapsedPage, StoredRecord, UnfinishedRecord } from '../../core/backend.js';
import { cursorAfter } from '../shared/cursor.js';
import type { Answer, ListPlace, Operation, RecordOperation, Swept } from '../shared/operations.js';
import { PageBuilder } from '../shared/page-size.js';
import { decide, isLive, recordOf, type Decision, type Head } from '../shared/record-rules.js';
import type { Connection } from './connection.js';
import type { LeaseFiles } from './lease-files.js';
import type { Schema } from './schema.js';

/** The answer to an operation that a read cannot settle. */
export const NEEDS_WRITE = Symbol('needs a write');

/** Tens of milliseconds of work. What is left waits for the next turn of the event loop. */
const MAX_LOADED_BYTES = 16 * 1024 * 1024;

const NOW = "SELECT round((julianday('now') - 2440587.5) * 86400000)";
const HEAD = 'version, fingerprint, owner, finished, claimed_at, ttl_ms, expires_at, lease_ends_at';
/** `node:sqlite` may bind an empty Buffer as NULL. */
const BYTES = "coalesce(?, x'')";

/** The app's driver may give integers as BigInt. */
type Integer = number | bigint;
type HeadRow = [Integer, string, string, Integer, Integer, Integer, Integer, Integer];

type Read = 'head' | 'content' | 'parts' | 'lapsed' | 'expired';
type Write = 'create' | 'update' | 'finish' | 'delete' | 'addPart' | 'deleteParts';
export type Statements = Readonly<Record<Read | Write, string>>;

export function statementsFor(schema: Schema): Statements {
  const records = schema.nameOf('');
  const parts = schema.nameOf('_label_parts');
  return {
    head: `SELECT ${HEAD} FROM ${records} WHERE id = ?`,
    content: `SELECT content FROM ${records} WHERE id = ?`,
    parts: `SELECT content FROM ${parts} WHERE id = ? ORDER BY position`,
    lapsed: `SELECT id, ${HEAD} FROM ${records} WHERE finished = 0 AND lease_ends_at <= ? AND (expires_at, id) > (?, ?) ORDER BY expires_at, id LIMIT ?`,
    expired: `SELECT id, length(content), ${HEAD} FROM ${records} WHERE finished IN (0, 1) AND expires_at <= ? AND (finished OR lease_ends_at <= ?) LIMIT ?`,
    create: `INSERT OR REPLACE INTO ${records} (id, ${HEAD}, content) VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?, ${BYTES})`,
    update: `UPDATE ${records} SET owner = ?, lease_ends_at = ? WHERE id = ?`,
    finish: `UPDATE ${records} SET owner = ?, finished = 1, expires_at = ?, content = ${BYTES} WHERE id = ?`,
    delete: `DELETE FROM ${records} WHERE id = ?`,
    addPart: `INSERT INTO ${parts} (id, content) VALUES (?, ?)`,
    deleteParts: `DELETE FROM ${parts} WHERE id = ?`,
  };
}

/** The records as one transaction sees them. */
export class Records {
  readonly now: number;
  /** The operations that have changed a record, which a repeated one has not. */
  readonly written: RecordOperation[] = [];
  private loadedBytes = 0;
  /** So that the replays of one record share one copy of its result. */
  private readonly shown = new Map<string, StoredRecord>();

  constructor(
    private readonly connection: Connection,
    private readonly sql: Statements,
    private readonly leases: LeaseFiles,
  ) {
    this.now = connection.value<number>(NOW)!;
  }

  get isFull(): boolean {
    return this.loadedBytes >= MAX_LOADED_BYTES;
  }

  /** Answers the operation if that takes no write. */
  look(operation: Operation): Answer | typeof NEEDS_WRITE {
    if (operation.action === 'sweep') return NEEDS_WRITE;
    if (operation.action === 'list') return this.list(operation.after, operation.limit);
    const head = this.head(operation.id);
    const { step } = decide(operation, head, this.now);
    if (step === 'show') return this.show(operation.id, head!);
    if (step === 'refuse') return operation.action === 'read' ? undefined : false;
    return NEEDS_WRITE;
  }

  /** Needs the write lock, so that nothing changes between reading a head and writing it. */
  perform(operation: Operation): Answer {
    if (operation.action === 'sweep') return this.sweep(operation.limit);
    if (operation.action === 'list') return this.look(operation) as Answer;
    const decision = decide(operation, this.head(operation.id), this.now);
    if (decision.step === 'show' || decision.step === 'refuse') {
      return this.look(operation) as Answer;
    }
    if (decision.step !== 'repeat') {
      this.apply(operation.id, decision);
      this.written.push(operation);
    }
    return operation.action === 'claim' ? undefined : true;
  }

  private apply(id: string, decision: Decision): void {
    const { connection, sql } = this;
    this.shown.delete(id);
    if (decision.step === 'update') {
      connection.run(sql.update, decision.head.owner, decision.head.leaseEndsAt, id);
      if (decision.text) connection.run(sql.addPart, id, Buffer.from(decision.text));
      return;
    }
    connection.run(sql.deleteParts, id);
    if (decision.step === 'create') {
      const { version, fingerprint, owner, claimedAt, ttlMs, expiresAt, leaseEndsAt } =
        decision.head;
      const times = [claimedAt, ttlMs, expiresAt, leaseEndsAt];
      const label = Buffer.from(decision.label);
      connection.run(sql.create, id, version, fingerprint, owner, ...times, label);
    } else if (decision.step === 'finish') {
      const { owner, expiresAt } = decision.head;
      connection.run(sql.finish, owner, expiresAt, decision.result, id);
    } else if (decision.step === 'delete') connection.run(sql.delete, id);
  }

  private head(id: string): Head | undefined {
    const [row] = this.connection.rows<HeadRow>(this.sql.head, id);
    return row && this.headOf(id, row);
  }

  private headOf(id: string, row: HeadRow): Head {
    const [version, fingerprint, owner, finished, claimedAt, ttlMs, expiresAt, leaseEndsAt] = row;
    const looksLapsed = !finished && leaseEndsAt <= this.now;
    return {
      version: Number(version),
      fingerprint,
      owner,
      finished: Boolean(finished),
      claimedAt: Number(claimedAt),
      ttlMs: Number(ttlMs),
      expiresAt: Number(expiresAt),
      leaseEndsAt: Math.max(Number(leaseEndsAt), looksLapsed ? this.leases.endOf(id, owner) : 0),
    };
  }

  private show(id: string, head: Head): StoredRecord {
    const { connection, sql, shown } = this;
    if (!shown.has(id)) {
      const parts = head.finished ? [] : connection.rows<[Uint8Array]>(sql.parts, id).flat();
      const content = Buffer.concat([connection.value<Uint8Array>(sql.content, id)!, ...parts]);
      this.loadedBytes += content.length;
      shown.set(id, recordOf(head, content, this.now));
    }
    return shown.get(id)!;
  }

  private list({ expiresAt, id: afterId }: ListPlace, limit: number): LapsedPage {
    const { connection, sql, now } = this;
    const rows = connection.rows<[string, ...HeadRow]>(sql.lapsed, now, expiresAt, afterId, limit);
    const page = new PageBuilder(limit);
    const { records } = page;
    for (const [index, [id, ...row]] of rows.entries()) {
      const head = this.headOf(id, row);
      if (head.leaseEndsAt <= now && isLive(head, now)) {
        page.add(this.show(id, head) as UnfinishedRecord);
      }
      if (index + 1 === limit || page.isFull) {
        return { records, cursor: cursorAfter({ id, expiresAt: head.expiresAt }) };
      }
    }
    return { records };
  }

  private sweep(limit: number): Swept {
    const { connection, sql, now } = this;
    const rows = connection.rows<[string, Integer, ...HeadRow]>(sql.expired, now, now, limit);
    let deleted = 0;
    for (const [id, bytes, ...row] of rows) {
      if (this.isFull || isLive(this.headOf(id, row), now)) continue;
      this.apply(id, { step: 'delete' });
      // SQLite reads every page of a value to free it.
      this.loadedBytes += Number(bytes);
      deleted++;
    }
    this.leases.sweep(now, (id, owner) => {
      const head = this.head(id);
      return head?.owner === owner && !head.finished;
    });
    // SQLite removes an index entry with its row, so the next sweep has nothing to skip.
    return { deleted, reachedMs: 0 };
  }
}
