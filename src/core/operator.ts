import type { StoredRecord } from './backend.js';
import { stateOf } from './engine.js';
import { deriveKey, nameRecord, readLabel, type Identity } from './format/identity.js';
import { leavesNoEffect, newOwnerToken } from './format/owner-token.js';
import type { KeptResult, Result } from './format/result.js';
import { DEFAULT_POLICY } from './policy.js';
import type { Runtime } from './runtime.js';

/** `rolled-back` is a transaction whose owner died. The next retry runs it again by itself. */
export type ReportedState = 'in-progress' | 'unknown' | 'rolled-back' | 'finished' | 'not-kept';

export interface Report extends Identity {
  readonly state: ReportedState;
  /** Changes whenever the record changes hands or finishes. `resolve` needs it. */
  readonly revision: string;
  /** Known until the record finishes. */
  readonly route?: string;
  /** Known until the record finishes. */
  readonly ageMs?: number;
  readonly result?: KeptResult;
  /** The key that the work handed to its provider under this label. */
  readonly deriveKey: (label: string) => string;
}

export interface ReportPage {
  readonly records: Report[];
  readonly cursor?: string | undefined;
}

/** What stood in the way of `resolve`: the record's state, or that it is not the one that was read. */
export type Obstacle = Exclude<ReportedState, 'unknown' | 'rolled-back' | 'not-kept'> | 'changed';

function idOf(identity: Identity): string {
  return nameRecord({ ...identity, route: '' }).id;
}

function revisionOf(record: StoredRecord): string {
  return `${record.owner}.${record.result ? 1 : 0}`;
}

/** Lets a person find and settle the records that the module will not settle by itself. */
export class Operator {
  constructor(private readonly runtime: Runtime) {}

  async inspect(identity: Identity): Promise<Report | undefined> {
    const record = await this.read(identity);
    return record && this.report(identity, record);
  }

  async listUnknown(limit: number, cursor: string | undefined): Promise<ReportPage> {
    const { runtime } = this;
    const records: Report[] = [];
    do {
      const page = await runtime.inTime(runtime.backend.listLapsed(limit - records.length, cursor));
      for (const record of page.records) {
        if (stateOf(record) !== 'silent' || leavesNoEffect(record.owner)) continue;
        records.push(this.report(readLabel(record.label), record));
      }
      cursor = page.cursor;
    } while (cursor !== undefined && records.length < limit);
    return { records, cursor };
  }

  /** Gives the record a result or, without one, frees its key. */
  async resolve(
    identity: Identity,
    revision: string,
    result: Result | undefined,
  ): Promise<Obstacle | undefined> {
    const { runtime } = this;
    const record = await this.read(identity);
    if (!record || revisionOf(record) !== revision) return 'changed';
    const { state } = this.report(identity, record);
    if (state === 'in-progress' || state === 'finished') return state;

    const id = idOf(identity);
    const seen = { owner: record.owner, finished: record.result !== undefined };
    const replacement = result && {
      owner: newOwnerToken(false),
      result: runtime.pack(id, result, Infinity),
      ttlMs: DEFAULT_POLICY.ttlMs,
    };
    const resolved = await runtime.inTime(runtime.backend.resolve(id, seen, replacement));
    return resolved ? undefined : 'changed';
  }

  private read(identity: Identity): Promise<StoredRecord | undefined> {
    return this.runtime.inTime(this.runtime.backend.read(idOf(identity)));
  }

  private report(identity: Identity, record: StoredRecord): Report {
    const id = idOf(identity);
    const running = stateOf(record) === 'running';
    const common = {
      ...identity,
      revision: revisionOf(record),
      deriveKey: (label: string) => deriveKey(id, label),
    };
    if (record.result) {
      const result = this.runtime.unpack(id, record.result);
      return result.kind === 'not-kept'
        ? { ...common, state: 'not-kept' }
        : { ...common, state: 'finished', result };
    }
    const silent = leavesNoEffect(record.owner) ? 'rolled-back' : 'unknown';
    const { route } = readLabel(record.label);
    return { ...common, state: running ? 'in-progress' : silent, route, ageMs: record.ageMs };
  }
}
