import { nameFrom, nameRecord, subjectOf } from '../format/identity.js';
import type { CallerKind, Identity } from '../format/identity.js';
import { newOwnerToken, residueOf } from '../format/owner-token.js';
import { checkOptions, oneOf, show, wholeNumber, type OptionCheck } from '../option-checks.js';
import { checkJournal, checkVersion, type Runtime } from '../runtime.js';
import type { Recovery } from '../steps/recovery.js';
import { reportOn, revisionOf, withJournal, type Found, type RecordReport } from './report.js';
import { RESOLVE, resultOf, type RecordResolution } from './resolution.js';
import { entryFor, obstacleTo, writeStep, type StepResolution } from './step-resolution.js';

export type Resolution = RecordResolution | StepResolution;

/** Names a record. A report from `inspect` or `listUnknown` is one, also after a trip through JSON. */
export interface RecordRef {
  /** How the call came in. Default: `'service'`. */
  kind?: CallerKind;
  /** A GraphQL field's response name or a message's pattern. */
  operation?: string;
  /** For a request: the user's id, `tenantId/id`, or empty for callers without an id. */
  scope: string | number;
  key: string | number;
}

export type RevisionRef = RecordRef & { revision: string };

export interface RecordPage {
  readonly records: RecordReport[];
  /** Pass it to get the next page. Absent on the last. */
  readonly cursor?: string | undefined;
}

export interface ListOptions {
  /** Default: 100. */
  limit?: number | undefined;
  cursor?: string | undefined;
}

const TEXT: OptionCheck = { expected: 'text', accepts: (value) => typeof value === 'string' };
const NAME: OptionCheck = { expected: 'text', accepts: (value) => nameFrom(value) !== undefined };
const KIND = oneOf('http', 'graphql', 'message', 'service');
const REF_CHECKS = { kind: KIND, operation: TEXT, scope: NAME, key: NAME };

const CHANGED = 'The record has changed or gone since it was read. Inspect it again.';

const RUNNING = 'The work is running. Wait until it finishes or its lease runs out.';

function identityOf(where: string, ref: RecordRef | undefined): Identity {
  const { kind = 'service', operation = '', scope = null, key = null } = ref ?? {};
  checkOptions(where, { kind, operation, scope, key }, REF_CHECKS);
  return { kind, operation, scope: String(scope), key: String(key) };
}

function mayHaveEffect({ record, journal }: Found): boolean {
  const residue = residueOf(record.owner);
  return residue === 'steps' ? journal.steps.size > 0 || !!journal.damage : residue !== 'rejected';
}

/** Lets a person find and settle the records that the module will not settle by itself. */
export class Operator {
  constructor(
    private readonly runtime: Runtime,
    private readonly recovery: Recovery,
    /** For a finished record of format 1, which does not know its own. */
    private readonly defaultTtlMs: number,
  ) {}

  async inspect(ref: RecordRef): Promise<RecordReport | undefined> {
    const typed = identityOf('IdempotencyService.inspect()', ref);
    // A key copied from a header or a log may have its quotes, or spaces around it.
    for (const key of new Set([typed.key, typed.key.trim().replace(/^"(.*)"$/, '$1')])) {
      const identity = { ...typed, key };
      const found = await this.find(identity);
      if (found) return reportOn(this.runtime, identity, found);
    }
    return undefined;
  }

  async listUnknown(options: ListOptions): Promise<RecordPage> {
    checkOptions('IdempotencyService.listUnknown()', options, {
      limit: wholeNumber('records', 1, 10_000),
      cursor: TEXT,
    });
    const { runtime } = this;
    const { limit = 100 } = options;
    const records: RecordReport[] = [];
    let cursor = options.cursor || undefined;
    do {
      const page = await runtime.inTime(runtime.backend.listLapsed(limit - records.length, cursor));
      for (const record of page.records) {
        checkVersion(record);
        const subject = subjectOf(record.label);
        const found = withJournal(runtime, nameRecord(subject).id, record);
        if (mayHaveEffect(found)) records.push(reportOn(runtime, subject, found));
      }
      cursor = page.cursor;
    } while (cursor !== undefined && records.length < limit);
    return { records, cursor };
  }

  /** Settles the record, or one of its steps. Resolves to the reason if it could not. */
  async resolve(ref: RevisionRef, resolution: Resolution): Promise<string | undefined> {
    const { runtime } = this;
    const identity = identityOf(RESOLVE, ref);
    if (typeof ref.revision !== 'string') {
      throw new TypeError(
        `${RESOLVE} takes a record from inspect() or listUnknown(), with its revision.`,
      );
    }
    const entry = 'step' in Object(resolution) ? entryFor(resolution as StepResolution) : undefined;
    const result = entry ? undefined : resultOf(identity.kind, resolution as RecordResolution);
    const found = await this.find(identity);
    if (!found || revisionOf(found) !== ref.revision) return CHANGED;

    const { id, record, journal } = found;
    if (!record.result && record.leaseHeld) return RUNNING;
    if (entry) {
      if (record.result) return 'The record has finished, and its steps have ended with it.';
      const obstacle = obstacleTo(entry, journal);
      return obstacle ?? ((await writeStep(runtime, id, record, entry)) ? undefined : CHANGED);
    }
    const saved = record.result && runtime.unpack(id, record.result);
    if (saved && saved.kind !== 'not-kept') {
      return 'The record has a result, which callers may have seen.';
    }
    const ttlMs = saved?.ttlMs ?? this.defaultTtlMs;
    const replacement = result && {
      owner: newOwnerToken('doubt'),
      result: runtime.pack(id, result, { maxResponseBytes: Infinity, ttlMs }),
      ttlMs,
    };
    const revision = { owner: record.owner, finished: saved !== undefined };
    const resolved = await runtime.inTime(runtime.backend.resolve(id, revision, replacement));
    return resolved ? undefined : CHANGED;
  }

  /** Resolves to the reason if the method could not be called. A finished record is left alone. */
  async resume(ref: RecordRef): Promise<string | undefined> {
    const where = 'IdempotencyService.resume()';
    const found = await this.find(identityOf(where, ref));
    if (!found) return CHANGED;
    const { id, record, journal } = found;
    if (record.result) return undefined;
    if (record.leaseHeld) return RUNNING;
    checkJournal(journal);
    const name = journal.steps.size > 0 ? journal.method?.name : undefined;
    if (name === undefined || !this.recovery.methods.has(name)) {
      throw new TypeError(
        name === undefined
          ? `${where}: the record began no step in a @Resumable() method, so only its client's retry can go on with it.`
          : `${where}: no provider of this app has @Resumable(${show(name)}). Call it in the app that does.`,
      );
    }
    const resumption = await this.recovery.resume({ id, record, journal });
    if (typeof resumption === 'object') throw resumption.error;
    return resumption === 'changed' ? CHANGED : undefined;
  }

  /** The live record of a key, which may be under another scope if its work signed the caller in. */
  private async find(identity: Identity): Promise<Found | undefined> {
    const { runtime } = this;
    const { id } = nameRecord({ ...identity, route: '' });
    const record = await runtime.read(id);
    if (!record) return undefined;
    checkVersion(record);
    const alias = record.result && runtime.unpack(id, record.result);
    if (alias?.kind !== 'alias') return withJournal(runtime, id, record);
    const target = await runtime.read(alias.id);
    if (target?.fingerprint !== alias.fingerprint) return undefined;
    return withJournal(runtime, alias.id, target);
  }
}
