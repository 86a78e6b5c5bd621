import { hash } from 'node:crypto';
import { FORMAT_VERSION, type StoredRecord } from '../backend.js';
import { messageOf } from '../events.js';
import type { StepState } from '../format/entry.js';
import { entryLines, handlerOf, idOf, subjectOf } from '../format/identity.js';
import type { Identity, Subject } from '../format/identity.js';
import type { Keyring } from '../format/keyring.js';
import { residueOf } from '../format/owner-token.js';
import { decodeResult, type StoredResult } from '../format/result.js';
import { Journal, type Step } from '../journal.js';
import { checkVersion } from '../runtime.js';

export type WaitsFor = 'operator' | 'recovery' | 'retry';

export function stateOf(step: Step, isRunning: boolean): Exclude<StepState, 'started'> | 'running' {
  if (step.state !== 'started') return step.state;
  if (isRunning) return 'running';
  return step.remedy === 'transaction' ? 'not-run' : 'in-doubt';
}

/**
 * A stored record and what can be read of it. Nothing here throws for a damaged one. The id and
 * the journal are made on first use, since a count or a filter passes over most records.
 */
export class Found<Stored extends StoredRecord = StoredRecord> {
  /** What the label of an unfinished record says. */
  readonly subject: Subject | undefined;
  /** The result of a finished record. */
  readonly saved: StoredResult | undefined;
  readonly identity: Identity | undefined;
  private readonly damage: string | undefined;
  private entries: Journal | undefined;

  /** A listed record needs no `knownId`. `asked` is the identity under which one was looked up. */
  constructor(
    private readonly keyring: Keyring,
    readonly record: Stored,
    private knownId?: string,
    asked?: Identity,
  ) {
    try {
      if (!record.result) this.subject = subjectOf(record.label);
    } catch {
      this.damage = 'Its label is damaged.';
    }
    try {
      checkVersion(record);
      if (record.result) this.saved = decodeResult(keyring.open(this.id, record.result));
    } catch (error) {
      this.damage = messageOf(error);
    }
    this.identity = asked ?? this.subject;
  }

  /** Empty for a listed record whose label cannot be read. */
  get id(): string {
    return (this.knownId ??= this.subject ? idOf(this.subject) : '');
  }

  get isNewer(): boolean {
    return this.record.version > FORMAT_VERSION;
  }

  /** Empty for a finished record. */
  get journal(): Journal {
    const { record, keyring } = this;
    return (this.entries ??=
      record.result || this.isNewer ? new Journal() : Journal.read(record.label, this.id, keyring));
  }

  /** Why the record, or a part of it, cannot be read. */
  get unreadable(): string | undefined {
    return this.damage ?? this.journal.damage?.message;
  }

  get handler(): string {
    return this.subject ? handlerOf(this.subject, this.record.version) : '';
  }

  /** Whether a record that has lapsed may have had an effect, and so is shown to operators. */
  get isListed(): boolean {
    if (this.damage) return true;
    const residue = residueOf(this.record.owner);
    if (residue !== 'steps') return residue !== 'rejected';
    return this.journal.steps.size > 0 || this.journal.damage !== undefined;
  }

  /** Who has to act on a record that has lapsed. */
  get waitsFor(): WaitsFor {
    const { record } = this;
    const residue = residueOf(record.owner);
    if (this.damage || record.result || residue === 'doubt') return 'operator';
    return residue === 'steps' ? this.journal.waitsFor(record.ageMs) : 'retry';
  }

  /** Each retry of work in steps changes the owner, so there the steps themselves are compared. */
  get revision(): string {
    const { record, journal } = this;
    if (record.result || journal.steps.size === 0 || journal.damage) {
      return `${record.owner}.${record.result ? 1 : 0}`;
    }
    const steps = journal.allSteps.map((step) => {
      const state = stateOf(step, false);
      // When a step last ran matters only if that run may have had an effect.
      const ranAtMs = state === 'not-run' ? 0 : step.lastStartMs;
      // An operator may give a step the state that it has, such as one 4xx for another.
      return [step.name, state, ranAtMs, step.byOperator ? step.lastEntry : 0];
    });
    // A key that was freed may come to the same steps again. Its first step's entry is another then.
    const firstStart = entryLines(record.label)[journal.allSteps[0]!.firstEntry - 1];
    return hash('sha256', JSON.stringify([record.fingerprint, firstStart, steps]), 'base64url');
  }
}
