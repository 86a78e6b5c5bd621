import { isRecordId } from '../format/identity.js';
import { checkOptions, LIFETIME_MS, show } from '../option-checks.js';
import type { Policy } from '../policy.js';
import { checkJournal, checkVersion, type Runtime } from '../runtime.js';
import type { Recovery } from '../steps/recovery.js';
import type { Found } from './found.js';
import { identityToImport, IMPORT, importRecord } from './import.js';
import { listPage, SCAN_SIZE } from './listing.js';
import type { ListOptions, RecordFilter, RecordPage } from './listing.js';
import { recordsAt } from './record-ref.js';
import type { IdRef, RecordRef, RevisionRef } from './record-ref.js';
import { reportOn, type RecordReport } from './report.js';
import { RESOLVE, resultOf, sentenceOf } from './resolution.js';
import type { Outcome, RecordResolution } from './resolution.js';
import { RUNNING, settleRecord, settleStep, type Preview, type Settlement } from './settlement.js';
import { StatsReader, type Stats, type StatsOptions } from './stats.js';
import type { StepResolution } from './step-resolution.js';

export type Resolution = RecordResolution | StepResolution;

export interface Lifetime {
  /** How long the record lives from now. Default: the module's. */
  ttlMs?: number | undefined;
}

const RESUME = 'IdempotencyService.resume()';
const CHANGED = 'The record has changed or gone since it was read. Inspect it again.';
const LIFETIME_CHECKS = { ttlMs: LIFETIME_MS };

/** What a person can see and change of the records. The service, command and console share it. */
export class Operator {
  private readonly statsReader: StatsReader;

  constructor(
    private readonly runtime: Runtime,
    private readonly recovery: Recovery,
    /** The module's defaults, without any route's options. */
    private readonly policy: Policy,
  ) {
    this.statsReader = new StatsReader(runtime);
  }

  async inspect(ref: RecordRef | IdRef): Promise<RecordReport | undefined> {
    const found = await this.find('IdempotencyService.inspect()', ref);
    return found && reportOn(found);
  }

  listUnknown(options: ListOptions = {}): Promise<RecordPage> {
    return listPage(this.runtime, options);
  }

  /** Every listed record that matches. They may be settled during the walk. */
  async *walk(filter: RecordFilter = {}): AsyncGenerator<RecordReport, void> {
    let cursor: string | undefined;
    do {
      const page = await this.listUnknown({ ...filter, limit: SCAN_SIZE, cursor });
      yield* page.records;
      ({ cursor } = page);
    } while (cursor !== undefined);
  }

  /**
   * The records that an id or a key may mean. A key finds the listed records of every scope, which
   * takes a whole walk. It also finds the HTTP record of the empty scope, in any state.
   */
  async search(text: string): Promise<RecordReport[]> {
    const byId = isRecordId(text.trim()) && (await this.inspect({ id: text.trim() }));
    if (byId) return [byId];
    const unscoped = await this.inspect({ kind: 'http', scope: '', key: text });
    const reports = unscoped ? [unscoped] : [];
    for await (const report of this.walk({ key: text })) {
      if (report.id !== unscoped?.id) reports.push(report);
    }
    return reports;
  }

  stats(options: StatsOptions = {}): Promise<Stats> {
    return this.statsReader.read(options);
  }

  /** Says what `resolve` or `resume` would do, or why it would not. Changes nothing. */
  async preview(ref: RevisionRef, change: Resolution | 'resume'): Promise<Preview> {
    try {
      if (change === 'resume') return await this.previewResume(ref);
      const settlement = await this.settlementOf(ref, change);
      if ('obstacle' in settlement) return settlement;
      return { effect: settlement.effect, warnings: settlement.warnings };
    } catch (error) {
      // In a bulk change, a resolution that does not fit one record must not stop the others.
      if (error instanceof TypeError) return { obstacle: sentenceOf(error) };
      throw error;
    }
  }

  /** Settles the record, or one of its steps. Resolves to the reason if it could not. */
  async resolve(ref: RevisionRef, resolution: Resolution): Promise<string | undefined> {
    const settlement = await this.settlementOf(ref, resolution);
    if ('obstacle' in settlement) return settlement.obstacle;
    return (await settlement.write()) ? undefined : CHANGED;
  }

  async import(
    ref: RecordRef,
    outcome: Outcome,
    options: Lifetime = {},
  ): Promise<'imported' | 'exists'> {
    checkOptions(IMPORT, options, LIFETIME_CHECKS);
    const identity = identityToImport(ref, outcome);
    const result = resultOf(IMPORT, identity.kind, outcome);
    const policy = { ...this.policy, ttlMs: options.ttlMs ?? this.policy.ttlMs };
    return importRecord(this.runtime, identity, result, policy);
  }

  /** Resolves to the reason if the method could not be called. A finished record is left alone. */
  async resume(ref: RecordRef | IdRef): Promise<string | undefined> {
    const found = await this.find(RESUME, ref);
    if (!found) return CHANGED;
    const { id, record, journal } = found;
    checkVersion(record);
    if (record.result) return undefined;
    if (record.leaseHeld) return RUNNING;
    checkJournal(journal);
    if (found.unreadable) return found.unreadable;
    this.checkMethod(found);
    const resumption = await this.recovery.resume({ id, record, journal });
    if (typeof resumption === 'object') throw resumption.error;
    return resumption === 'changed' ? CHANGED : undefined;
  }

  private async previewResume(ref: RevisionRef): Promise<Preview> {
    const found = await this.find(RESUME, ref);
    if (found?.revision !== ref.revision) return { obstacle: CHANGED };
    const { record, journal, unreadable } = found;
    if (unreadable) return { obstacle: unreadable };
    if (!record.result && record.leaseHeld) return { obstacle: RUNNING };
    this.checkMethod(found);
    const effect = `The app will run the method ${show(journal.method!.name)} now. Steps that are done do not run again, and a step in doubt follows its own option.`;
    return { effect, warnings: [] };
  }

  private checkMethod({ journal }: Found): void {
    const name = journal.steps.size > 0 ? journal.method?.name : undefined;
    if (name !== undefined && this.recovery.methods.has(name)) return;
    throw new TypeError(
      name === undefined
        ? `${RESUME}: the record began no step in a @Resumable() method, so only its client's retry can go on with it.`
        : `${RESUME}: no provider of this app has @Resumable(${show(name)}). Call it in the app that does.`,
    );
  }

  private async find(where: string, ref: RecordRef | IdRef): Promise<Found | undefined> {
    return (await recordsAt(this.runtime, where, ref).next()).value;
  }

  private async settlementOf(ref: RevisionRef, resolution: Resolution): Promise<Settlement> {
    const { runtime } = this;
    if (typeof ref?.revision !== 'string') {
      throw new TypeError(
        `${RESOLVE} takes a record from inspect() or listUnknown(), with its revision.`,
      );
    }
    if ((ref as IdRef).id === '') {
      return { obstacle: "The record's label cannot be read. Inspect it by its key or its id." };
    }
    for await (const found of recordsAt(runtime, RESOLVE, ref)) {
      if (found.isNewer) return { obstacle: found.unreadable! };
      if (found.revision !== ref.revision) continue;
      if ('step' in Object(resolution)) {
        return settleStep(runtime, found, resolution as StepResolution);
      }
      const { saved, subject } = found;
      // Only a result that was not kept knows its route's TTL. Any other keeps the life that it has.
      const ttlMs = (saved?.kind === 'not-kept' && saved.ttlMs) || this.policy.ttlMs;
      const terms = { kind: subject?.kind ?? ref.kind, ttlMs };
      return settleRecord(runtime, found, resolution as RecordResolution, terms);
    }
    return { obstacle: CHANGED };
  }
}
