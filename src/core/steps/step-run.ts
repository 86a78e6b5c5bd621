import type { AttemptTransactions } from '../attempt-transactions.js';
import { TransactionEscaped } from '../backend.js';
import { clock } from '../clock.js';
import type { Facts } from '../ending.js';
import { briefly } from '../events.js';
import type { StepEntry, StepState } from '../format/entry.js';
import { deriveKey } from '../format/identity.js';
import { resultOf } from '../format/result.js';
import { decodeValue } from '../format/stored-form.js';
import { isPassing } from '../framework.js';
import type { Grant } from '../grant.js';
import type { HeldTransaction } from '../held-transaction.js';
import { isSaved, type Step } from '../journal.js';
import type { JournalWriter } from '../journal-writer.js';
import { show } from '../option-checks.js';
import type { ErrorKind, Refusal } from '../way-in.js';
import { DEFAULT_RERUN_FOR_MS, remedyOf, stepContext } from './step-options.js';
import type { StepOptions, StepWork } from './step-options.js';

/** Bounds a record on which a step fails for ever. */
const MAX_STARTS = 5000;

/** What a step needs of its attempt. */
export interface StepOwner {
  readonly grant: Grant;
  readonly writer: JournalWriter;
  readonly transactions: AttemptTransactions;
  readonly signal: AbortSignal;
  readonly state: Readonly<Facts>;
  kindOf(error: unknown): ErrorKind;
  /** Whether the `allowRetry` option picks this error. */
  allowsRetry(error: unknown): boolean;
}

/** What the work of a step has returned, and the entry that saves it. */
type Outcome = { entry: StepEntry; value: unknown };

/** Thrown for a step that cannot be decided now. */
export class Stop {
  constructor(
    readonly kind: Refusal['kind'],
    readonly cause: unknown,
    readonly needsOperator = false,
  ) {}
}

/** Thrown for an error that is saved as the step's outcome. After any other, no step starts. */
export class SavedError {
  constructor(readonly error: unknown) {}
}

/** One step in one attempt: give what is saved, settle a doubt, or start the work and save it. */
export class StepRun {
  private readonly grant: Grant;
  /** An earlier run of the work may have had its effect. */
  private hadDoubt = false;
  private hadNoEffect = false;

  constructor(
    private readonly owner: StepOwner,
    private readonly name: string,
    private readonly options: StepOptions,
    private readonly workHasThrown: () => boolean,
  ) {
    this.grant = owner.grant;
  }

  async run(work: StepWork): Promise<unknown> {
    const step = this.grant.journal.steps.get(this.name);
    if (step && isSaved(step)) return this.outcomeOf(step);
    if (step?.state === 'in-doubt') {
      this.hadDoubt = true;
      const settled = await this.settleDoubt(step);
      if (settled) return settled.value;
    }
    await this.start();
    try {
      if (this.options.transaction) return await this.transact(work);
      return this.save(await this.perform(work));
    } catch (error) {
      if (error instanceof Stop) throw error;
      return this.fail(error);
    }
  }

  private outcomeOf({ state, text }: Step): unknown {
    const { errorFrom } = this.grant.runtime.framework;
    if (state === 'done') return decodeValue(text!);
    if (state === 'declined') throw new SavedError(errorFrom(text!));
    if (state === 'skipped' || this.options.onUnknown === 'skip') return undefined;
    throw this.stop('is done, but its result could not be stored', true);
  }

  /** Gives the step's value, or nothing if its work may run again. */
  private async settleDoubt(step: Step): Promise<{ value: unknown } | undefined> {
    const { lookup, onUnknown, rerunForMs = DEFAULT_RERUN_FOR_MS } = this.options;
    const { runtime, call, ageMs } = this.grant;
    if (lookup) {
      const found = await runtime.framework.lastOf(lookup(this.reference()));
      if (found !== undefined && found !== null) return { value: this.save(found) };
    }
    if (onUnknown === 'skip') return { value: this.skip() };
    if (onUnknown === 'rerun' && ageMs < step.firstStartMs + rerunForMs) return undefined;
    if (!lookup) {
      const isTooOld = onUnknown === 'rerun';
      throw this.stop(isTooOld ? 'is in doubt, and past rerunForMs' : 'is in doubt', true);
    }
    if (ageMs >= step.atMs! + call.policy.leaseMs) return undefined;
    throw this.stop('is in doubt, and its first call may still reach the provider');
  }

  /** Resolves once the start is durable, and only while this attempt is sure to own the record. */
  private async start(): Promise<void> {
    const { grant, owner } = this;
    const { starts = 0 } = grant.journal.steps.get(this.name) ?? {};
    if (starts >= MAX_STARTS) throw this.stop(`has failed ${MAX_STARTS} times`, true);
    const start = this.entry('started', {
      atMs: grant.stampMs,
      remedy: remedyOf(this.options),
      firstOwner: grant.journal.steps.size === 0 ? grant.owner : undefined,
    });
    let stop: Stop;
    try {
      const counted = await owner.writer.write(start);
      if (counted && !owner.signal.aborted && clock.now() < grant.heldUntil) return;
      stop = new Stop('wait', new Error('The lease was lost before a step could start.'));
    } catch (cause) {
      stop = new Stop('interrupted', cause);
    }
    this.noteFailure(true);
    throw stop;
  }

  private perform(work: StepWork, tx?: unknown): Promise<unknown> {
    const allowRetry = (): void => void (this.hadNoEffect = true);
    const context = stepContext({ ...this.reference(), allowRetry }, tx);
    return new Promise((resolve) => resolve(work(context))).then(
      this.grant.runtime.framework.lastOf,
    );
  }

  /** Runs the work and appends its result in one transaction. Throws what the work throws. */
  private async transact(work: StepWork): Promise<unknown> {
    const { steps } = this.grant.journal;
    const isOnlyEffect = (): boolean => steps.size === 1 && steps.get(this.name)!.starts === 1;
    const transaction = this.owner.transactions.hold(this.options.transaction, isOnlyEffect);
    let outcome: Outcome;
    try {
      outcome = await transaction.run(async (tx) =>
        this.encode(await transaction.completed(this.perform(work, tx))),
      );
    } catch (error) {
      if (!transaction.hasBegun) throw new Stop('interrupted', error);
      this.hadNoEffect = true;
      const ending = await transaction.close().catch((reason: unknown) => reason);
      if (ending instanceof TransactionEscaped) throw ending;
      throw transaction.overrun ? new Stop('not-committed', transaction.overrun) : error;
    }
    await this.commit(transaction, outcome.entry);
    return outcome.value;
  }

  private async commit(transaction: HeldTransaction, entry: StepEntry): Promise<void> {
    const closed = transaction.close((open) => this.owner.writer.writeIn(open, entry, isConfirmed));
    const isConfirmed: Promise<boolean> = closed.then(
      () => true,
      () => false,
    );
    try {
      await closed;
    } catch (error) {
      // No entry: the commit may have saved the result, and the start alone means "run it again".
      throw error instanceof TransactionEscaped ? error : new Stop('not-committed', error);
    }
    this.grant.journal.apply(entry);
  }

  private encode(value: unknown): Outcome {
    const { runtime, journal, call } = this.grant;
    const result = resultOf('value', value, runtime.framework.hides);
    const isLate = this.workHasThrown() || undefined;
    const copy = result.kind === 'not-kept' ? value : result.copy();
    if (
      result.kind !== 'not-kept' &&
      journal.hasRoomFor(result.text, call.policy.maxResponseBytes)
    ) {
      return { entry: this.entry('done', { isLate, text: result.text }), value: copy };
    }
    // Warned of now, because the missing result would otherwise show only after a crash.
    if (this.options.onUnknown !== 'skip') {
      runtime.events.warn(
        `The result of the step ${JSON.stringify(this.name)} is not plain data or exceeds maxResponseBytes, so a later attempt would stop there. Return only the data that you need, such as a query's rows.`,
      );
    }
    return { entry: this.entry('not-kept', { isLate }), value: copy };
  }

  private save(returned: unknown): unknown {
    const { entry, value } = this.encode(returned);
    this.owner.writer.send(entry);
    return value;
  }

  private skip(error?: string): undefined {
    this.owner.writer.send(this.entry('skipped', { error }));
  }

  private fail(error: unknown): undefined {
    const { runtime, journal, call } = this.grant;
    if (this.options.onUnknown === 'skip') return this.skip(briefly(error));
    const decline = runtime.framework.declineOf(error);
    // Any 4xx but a declined payment may be the provider's answer to a repeat of a call that worked.
    const settles =
      decline && (this.hadDoubt ? decline.status === 402 : !isPassing(decline.status));
    if (settles && journal.hasRoomFor(decline.text, call.policy.maxResponseBytes)) {
      this.owner.writer.send(this.entry('declined', decline));
      throw new SavedError(runtime.framework.errorFrom(decline.text));
    }
    const isEscape = error instanceof TransactionEscaped;
    this.noteFailure(!isEscape && (this.hadNoEffect || this.owner.allowsRetry(error)), error);
    throw error;
  }

  private noteFailure(hadNoEffect: boolean, error?: unknown): void {
    const state = hadNoEffect && !this.hadDoubt ? 'not-run' : 'in-doubt';
    this.owner.writer.send(this.entry(state, { atMs: this.grant.stampMs, error: briefly(error) }));
  }

  private reference(): { key: string; signal: AbortSignal } {
    return { key: deriveKey(this.grant.id, this.name), signal: this.owner.signal };
  }

  private entry(state: StepState, fields?: Partial<StepEntry>): StepEntry {
    return { type: 'step', name: this.name, state, ...fields };
  }

  private stop(problem: string, needsOperator = false): Stop {
    return new Stop('unknown', new Error(`The step ${show(this.name)} ${problem}.`), needsOperator);
  }
}
