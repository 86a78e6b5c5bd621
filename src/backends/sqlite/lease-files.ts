import { closeSync, existsSync, futimesSync, mkdirSync, openSync } from 'node:fs';
import { readdirSync, statSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { isUrgent, type Operation, type RecordOperation } from '../shared/operations.js';
import type { Connection } from './connection.js';

interface Lease {
  readonly owner: string;
  readonly leaseMs: number;
  readonly endsAt: number;
}

/** A file system may ignore case, which ids and owners do not. */
const hex = (text: string): string => Buffer.from(text).toString('hex');
const textOf = (digits: string): string => Buffer.from(digits, 'hex').toString();

/**
 * Keeps leases while the database cannot be written. A transaction of the app may last longer than a
 * lease, and once it ends another process could take over work that is still running. So a blocked
 * renewal goes to an empty file beside the database, whose modification time is the lease's end.
 */
export class LeaseFiles {
  /** The leases that were granted to this process, by record. */
  private readonly held = new Map<string, Lease>();

  constructor(
    private readonly connection: Connection,
    private readonly table: string,
  ) {}

  /** The end of a lease that was renewed here, or 0. A database in memory has only this process. */
  endOf(id: string, owner: string): number {
    if (!this.connection.file) return this.held.get(id)?.endsAt ?? 0;
    return Math.round(statSync(this.pathOf(id, owner), { throwIfNoEntry: false })?.mtimeMs ?? 0);
  }

  /** Hears of each write that has counted. */
  follow(operation: RecordOperation, now: number): void {
    const { id } = operation;
    const formerEnd = this.held.get(id)?.endsAt ?? 0;
    // Any other file stays until the clean-up, for a reader whose snapshot is older than the write.
    const isCutShort = operation.action === 'renew' && now + operation.leaseMs < formerEnd;
    if (isCutShort) this.remove(id, operation.owner);
    if ('leaseMs' in operation && operation.leaseMs > 0) {
      const owner = 'newOwner' in operation ? operation.newOwner : operation.owner;
      this.held.set(id, { owner, leaseMs: operation.leaseMs, endsAt: now + operation.leaseMs });
    } else this.held.delete(id);
  }

  /** Hears of each operation that is blocked. True if it was a renewal, and is now done. */
  standIn(operation: Operation): boolean {
    if (operation.action === 'renew')
      return this.renew(operation.id, operation.owner, operation.leaseMs);
    if (isUrgent(operation) && 'owner' in operation) this.prolong(operation.id, operation.owner);
    return false;
  }

  /** Forgets lapsed leases, and removes the files of attempts that have ended. */
  sweep(now: number, isUnfinished: (id: string, owner: string) => boolean): void {
    for (const [id, { endsAt }] of this.held) {
      if (endsAt <= now) this.held.delete(id);
    }
    for (const name of existsSync(this.folder) ? readdirSync(this.folder) : []) {
      const [id = '', owner = ''] = name.split('.').map(textOf);
      if (!isUnfinished(id, owner)) this.remove(id, owner);
    }
  }

  /** Whether the lease now lasts `leaseMs` more, and nobody can have taken it for lapsed. */
  private renew(id: string, owner: string, leaseMs: number): boolean {
    const lease = this.held.get(id);
    const now = Date.now();
    const endsAt = now + leaseMs;
    if (lease?.owner !== owner || now >= lease.endsAt || endsAt < lease.endsAt) return false;
    try {
      if (this.connection.file) this.write(id, owner, endsAt);
    } catch {
      // The renewal goes on waiting for the database.
      return false;
    }
    if (Date.now() >= lease.endsAt) return false;
    this.held.set(id, { owner, leaseMs, endsAt });
    return true;
  }

  /** For work that has ended and waits to be saved, whose lease nobody renews any more. */
  private prolong(id: string, owner: string): void {
    const lease = this.held.get(id);
    if (lease && lease.endsAt - Date.now() < lease.leaseMs * (2 / 3)) {
      this.renew(id, owner, lease.leaseMs);
    }
  }

  private write(id: string, owner: string, endsAt: number): void {
    mkdirSync(this.folder, { recursive: true });
    const descriptor = openSync(this.pathOf(id, owner), 'a');
    try {
      futimesSync(descriptor, new Date(endsAt), new Date(endsAt));
    } finally {
      closeSync(descriptor);
    }
  }

  private remove(id: string, owner: string): void {
    try {
      unlinkSync(this.pathOf(id, owner));
    } catch {
      // There is none, or the next clean-up tries again.
    }
  }

  private get folder(): string {
    return `${this.connection.file}-${encodeURIComponent(this.table.toLowerCase())}-leases`;
  }

  private pathOf(id: string, owner: string): string {
    return join(this.folder, `${hex(id)}.${hex(owner)}`);
  }
}
