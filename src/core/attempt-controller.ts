import { leaveAlias } from './alias.js';
import { AttemptView, withoutSteps } from './attempt.js';
import type { Attempt, AttemptSource, MethodCall } from './attempt.js';
import { AttemptTransactions } from './attempt-transactions.js';
import { TransactionEscaped } from './backend.js';
import { endingOf, NO_ANSWER, objectionTo } from './ending.js';
import type { Answer, Ending, Facts } from './ending.js';
import { briefly, type IdempotencyEventType } from './events.js';
import { deriveKey } from './format/identity.js';
import { isResidue } from './format/owner-token.js';
import { NOT_KEPT, type Result } from './format/result.js';
import { isPassing } from './framework.js';
import type { Grant } from './grant.js';
import { JournalWriter } from './journal-writer.js';
import { writeEnding, type Conclusion } from './last-write.js';
import { Lease } from './lease.js';
import { writeNote } from './note.js';
import type { StepOptions, StepWork } from './steps/step-options.js';
import { Steps } from './steps/steps.js';
import { TooLate, type ErrorKind, type Refusal, type WayIn } from './way-in.js';

export type Work = (attempt: Attempt) => unknown;

export class RepeatRefused extends Error {
  override message =
    'An interceptor called the handler again after it had succeeded. If running again is safe, as after a rollback, call attempt.allowRetry() in the handler.';
}

/**
 * The life of one attempt, from its grant to the last write on its record:
 *
 *     not-started → running → returned | declined | failed → ended
 *
 * `enter` runs the work, and `end` takes what the caller is about to get. The other methods report
 * facts. Nothing else writes this state, and `endingOf` alone says what it means for the record.
 */
export class AttemptController implements AttemptSource {
  readonly attempt: Attempt;
  recovering: boolean;
  tx: unknown;
  /** Set once the last write has been made. */
  ending: Ending | undefined;
  private readonly facts: Facts;
  private readonly lease: Lease;
  /** The steps of the latest run of the work, if it has `steps: true`. */
  private steps: Steps | undefined;
  private entries: JournalWriter | undefined;
  /** Made on first use: most work never reads the signal. */
  private abort: AbortController | undefined;
  /** The latest run of the work. */
  private entry: Promise<unknown> | undefined;
  private error: unknown;
  private ended = false;
  private save: 'unconfirmed' | 'confirmed' | 'refused' = 'unconfirmed';
  private onEnding: ((ending: Ending) => void) | undefined;
  private held: AttemptTransactions | undefined;

  constructor(
    readonly grant: Grant,
    private readonly way: Omit<WayIn, 'run' | 'replay'>,
  ) {
    const { runtime, call, inherited } = grant;
    this.facts = {
      work: 'not-started',
      inTransaction: call.policy.transaction !== false,
      inherited,
      doubt: inherited === 'doubt',
      retryAllowed: false,
      derivedKey: false,
      preempted: false,
      failedAfterwards: false,
      steps: undefined,
    };
    this.recovering = inherited !== undefined;
    this.attempt = new AttemptView(call.subject.key, this);
    this.lease = new Lease(grant, () => this.loseLease());
    if (grant.finished) this.lease.stop();
    if (call.policy.steps) this.steps = new Steps(this);
    if (!runtime.backend.inProcess) runtime.unsettled.add(grant);
  }

  get state(): Readonly<Facts> {
    return this.facts;
  }

  get signal(): AbortSignal {
    return (this.abort ??= new AbortController()).signal;
  }

  get ageMs(): number {
    return this.grant.ageMs;
  }

  /** Made on first use: most attempts add no entries. */
  get writer(): JournalWriter {
    return (this.entries ??= new JournalWriter(this.grant, () => this.loseLease()));
  }

  /** Made on first use: most attempts have no transaction. */
  get transactions(): AttemptTransactions {
    return (this.held ??= new AttemptTransactions(this, this.way));
  }

  step(name: string, work: StepWork, options?: StepOptions): Promise<unknown> {
    return this.steps?.step(name, work, options) ?? withoutSteps('attempt.step()');
  }

  callMethod(call: MethodCall): Promise<unknown> {
    return this.steps?.resumable(call) ?? withoutSteps('@Resumable()');
  }

  note(value: unknown): Promise<void> {
    return writeNote(this.grant, this.writer, value);
  }

  allowRetry(): void {
    this.facts.retryAllowed = true;
  }

  deriveKey(label: string): string {
    // The key may be free by now, and then no record would tell of the provider's effect.
    if (this.held?.overrun) throw this.held.overrun;
    this.facts.derivedKey = true;
    return deriveKey(this.grant.id, label);
  }

  /** Something has stopped waiting for the work, and answers in its place. */
  preempt(): void {
    this.facts.preempted ||= this.facts.work !== 'not-started';
  }

  /** An error is on its way to the caller. After work that returned, it is not the work's. */
  noteError(error: unknown): void {
    if (this.facts.work !== 'returned') return;
    this.facts.failedAfterwards = true;
    this.error ??= error;
  }

  /** The work may have had an effect that only its result could account for. */
  noteDoubt(error?: unknown): void {
    this.facts.doubt = true;
    this.error ??= error;
  }

  /** Runs the work. A second entry, as from `retry()`, runs it again only if that is safe. */
  enter(work: Work): Promise<unknown> {
    const { facts, entry } = this;
    if (this.isTooLate && entry) return entry;
    if (this.way.whoWaits?.() === 'background') return (this.entry = this.startLate(work));
    if (this.isTooLate) return Promise.reject(new TooLate());
    facts.preempted = false;
    if (!entry) return (this.entry = this.start(work));
    if (facts.work === 'not-started' || facts.work === 'running') return entry;
    if (facts.retryAllowed || facts.inTransaction || this.steps)
      return (this.entry = this.restart(work));
    if (facts.work !== 'returned') return entry;

    // Whatever made the interceptor try again may have undone the first run, or may not have.
    facts.doubt = true;
    if (this.grant.call.policy.onUnknown === 'rerun') return (this.entry = this.restart(work));
    facts.work = 'failed';
    return (this.entry = Promise.reject((this.error = new RepeatRefused())));
  }

  /**
   * Resolves when the answer may go out, or with the refusal that must go in its place. That takes
   * `storeTimeoutMs` at most for each write. Only the first call counts.
   */
  async end(answer: Answer): Promise<Refusal | undefined> {
    const { facts } = this;
    if (this.ended) return undefined;
    this.ended = true;
    this.held?.noteAnswer(answer);
    if (facts.work === 'running' && !answer.byWork) this.preempt();

    if (this.steps) await this.readSteps(this.steps);

    if (endingOf(facts, answer) !== 'undecided') answer = await this.conclude(answer);
    else if (facts.inTransaction && !facts.preempted) {
      // A reply that the work sent ahead of its end holds only if the work returns.
      await this.workSettled();
      answer = await this.conclude(facts.work === 'returned' ? answer : NO_ANSWER);
    } else void this.workSettled().then(() => this.conclude(answer));

    if (this.steps && this.mayBeOverruled(this.steps, answer)) return { kind: 'wait' };
    const kind = objectionTo(facts, answer);
    return kind && { kind, cause: this.error ?? this.steps?.error ?? this.steps?.obstacle };
  }

  /** Whether another attempt may end differently from an answer in steps that is not saved. */
  private mayBeOverruled(steps: Steps, answer: Answer): boolean {
    if (this.ending !== 'save' || this.save === 'confirmed' || this.facts.preempted) return false;
    // That attempt could skip a step whose result this answer names, or go on to charge after this 4xx.
    return this.save === 'refused' || steps.maySkip || answer.kind === 'rejection';
  }

  private get isTooLate(): boolean {
    return this.ended || (this.way.whoWaits?.() ?? 'caller') !== 'caller';
  }

  /** An interceptor may accept a call with a 2xx, and leave the work to the background. */
  private async startLate(work: Work): Promise<unknown> {
    const ending = this.ending ?? (await new Promise((resolve) => (this.onEnding = resolve)));
    if (ending !== 'save' || this.facts.inTransaction || this.steps) throw new TooLate();
    return work(this.attempt);
  }

  private start(work: Work): Promise<unknown> {
    if (!this.facts.inTransaction) return this.run(work);
    return this.transactions.runWhole((tx, transaction) => {
      this.tx = tx;
      return this.run((attempt) => transaction.completed(work(attempt)));
    });
  }

  private async restart(work: Work): Promise<unknown> {
    const { facts, error } = this;
    if (this.steps) {
      await this.steps.close();
      if (!this.steps.mayRepeat) throw error ?? new RepeatRefused();
      this.steps = new Steps(this);
      facts.doubt = false;
    }
    const hadDoubt = facts.doubt;
    facts.work = 'not-started';
    facts.retryAllowed = facts.failedAfterwards = false;
    this.error = undefined;
    await this.closeTransaction();
    if (facts.doubt && !hadDoubt) throw error ?? new RepeatRefused();
    this.recovering ||= facts.doubt || facts.derivedKey;
    return this.start(work);
  }

  private async run(work: Work): Promise<unknown> {
    const { facts } = this;
    // A transaction may have waited for its connection since the entry.
    if (this.isTooLate) throw new TooLate();
    facts.work = 'running';
    try {
      const value = await this.grant.runtime.unsettled.runWork(work, this.attempt);
      facts.work = 'returned';
      return value;
    } catch (error) {
      const kind = this.kindOf(error);
      this.error = error;
      facts.work = kind === 'decline' ? 'declined' : 'failed';
      facts.retryAllowed ||= this.allowsRetry(error);
      // A nested call's "use a new key" would have the outer caller repeat this work's effect.
      const mayHaveEffect = this.steps ? this.hasBegunStep : !facts.retryAllowed;
      facts.doubt ||= kind === 'refusal' && mayHaveEffect && !facts.inTransaction;
      throw error;
    }
  }

  /** In steps, a 4xx that says "not now" is no decline. */
  kindOf(error: unknown): ErrorKind {
    const status = this.steps && this.grant.runtime.framework.declineOf(error)?.status;
    return isPassing(status) ? 'failure' : this.way.kindOf(error);
  }

  /** An attempt decides nothing until every step that it started has settled. */
  private async readSteps(steps: Steps): Promise<void> {
    if (this.facts.work !== 'running') await steps.close();
    const found = steps.factsFor(this.facts);
    const isDropped = this.facts.work === 'failed' && this.held?.mayBeDropped;
    this.facts.steps = isDropped ? { ...found, progress: 'none' } : found;
  }

  /** A step's start is in the journal before its transaction has begun. */
  private get hasBegunStep(): boolean {
    return this.grant.journal.steps.size > 0 && !this.held?.mayBeDropped;
  }

  /** Whether the `allowRetry` option picks this error. */
  allowsRetry(error: unknown): boolean {
    try {
      // Compared with true, because the promise of an async function would always be truthy.
      return (this.grant.call.policy.allowRetry(error) as unknown) === true;
    } catch (thrown) {
      this.grant.runtime.events.warnOf('allowRetry threw, so the key stays taken', thrown);
      return false;
    }
  }

  private async workSettled(): Promise<void> {
    // The work may answer synchronously, before `enter` has stored its promise.
    await Promise.resolve();
    await this.entry?.catch(() => undefined);
  }

  /** Commits with a result, and rolls back without. False if that did not go as asked. */
  private async closeTransaction(result?: Result): Promise<boolean> {
    const failure = await this.held?.closeWhole(result);
    if (!failure) return true;
    this.error = failure.error;
    this.facts.doubt ||= failure.error instanceof TransactionEscaped;
    return false;
  }

  /** Makes the last write on the record. Gives the answer back, or none if its commit failed. */
  private async conclude(answer: Answer): Promise<Answer> {
    // Again, since the work may have settled or been restarted after `end` read the steps.
    if (this.steps) await this.readSteps(this.steps);
    if (this.held && this.facts.inTransaction) {
      const commits = endingOf(this.facts, answer) === 'commit';
      // The commit finishes the record, which a renewal would take for a lost lease.
      if (commits) this.lease.stop();
      const committed = await this.closeTransaction(commits ? answer.result : undefined);
      if (commits && !committed) answer = NO_ANSWER;
    }
    this.lease.stop();
    const ending = endingOf(this.facts, answer) as Exclude<Ending, 'undecided'>;
    const retry = ending === 'free' ? undefined : this.way.retryOf?.();
    const aliased = retry && leaveAlias(retry, this.grant);
    await writeEnding(this.grant, this.conclusion(ending, answer));
    if (aliased) await aliased;
    this.ending = ending;
    this.onEnding?.(ending);
    return answer;
  }

  private conclusion(ending: Conclusion['ending'], answer: Answer): Conclusion {
    const { steps, grant } = this;
    // In steps, a doubt comes from a refusal that the work threw. The step's own error says more.
    const thrown = steps && this.facts.doubt ? steps.error : (this.error ?? steps?.error);
    const error = thrown ?? steps?.obstacle;
    let { result } = answer;
    let event: IdempotencyEventType = ending === 'doubt' ? 'unknown' : 'released';
    if (ending === 'not-kept') result = NOT_KEPT;
    if (ending === 'method') result = steps!.methodResult!;
    if (isResidue(ending)) {
      // "The step is in doubt" must not replace the error that an earlier attempt stored.
      const kept = grant.journal.error === undefined ? error : thrown;
      this.writer.holdStop(briefly(kept), steps?.needsOperator(this.facts) ?? false);
    }
    if (ending === 'steps') {
      event = grant.journal.waitsFor(grant.ageMs) === 'recovery' ? 'interrupted' : 'unknown';
    }
    const onSave = (counted: boolean): void => this.noteSave(counted);
    return { ending, result, writer: this.entries, event, error, onSave };
  }

  private noteSave(counted: boolean): void {
    this.save = counted ? 'confirmed' : 'refused';
    // Where the record was finished already, another retry has only saved its answer first.
    if (counted || this.grant.finished) return;
    this.loseLease();
    this.emit('saveFailed', 'The record expired, or was taken over or resolved.');
  }

  closeJournal(): Promise<unknown> | undefined {
    return this.entries?.close().answered;
  }

  loseLease(): void {
    if (this.signal.aborted) return;
    this.emit('leaseLost');
    this.abortWork(new Error('The lease on the idempotency key was lost.'));
  }

  abortWork(reason: Error): void {
    (this.abort ??= new AbortController()).abort(reason);
  }

  private emit(type: IdempotencyEventType, cause?: unknown): void {
    this.grant.runtime.events.emit(type, this.grant.call, cause);
  }
}
