import type { MethodCall } from '../attempt.js';
import type { Facts, StepFacts } from '../ending.js';
import { endOfTurn } from '../end-of-turn.js';
import type { MethodResult } from '../format/result.js';
import { asType } from '../format/typed.js';
import type { Refusal } from '../way-in.js';
import { progressOf, unansweredDecline, type Progress } from './progress.js';
import { ResumableMethod } from './resumable-method.js';
import { checkStep, type StepOptions, type StepWork } from './step-options.js';
import { SavedError, StepRun, Stop, type StepOwner } from './step-run.js';

const MAX_STEPS = 1000;

/** The steps of one run of the work, as its controller sees them. */
export class Steps {
  /** The last error of a step that was not saved. */
  error: unknown;
  private readonly method: ResumableMethod;
  private readonly reached = new Set<string>();
  private readonly running = new Set<Promise<unknown>>();
  /** Once this is set, no further step starts. */
  private halt: Refusal | undefined;
  private readonly stops: Stop[] = [];
  private methodEnd: Promise<unknown> | undefined;
  private closed = false;

  constructor(private readonly owner: StepOwner) {
    this.method = new ResumableMethod(owner);
    const { journal, stampMs, lapsed } = owner.grant;
    for (const { name, state, remedy } of journal.steps.values()) {
      if (state !== 'started' || remedy === 'transaction') continue;
      // Its attempt died, and its call may have left as late as the end of that lease.
      const atMs = stampMs - (lapsed?.lapsedMs ?? 0);
      owner.writer.hold({ type: 'step', name, state: 'in-doubt', atMs });
    }
  }

  /** Why a step could not go on, if one could not. */
  get obstacle(): unknown {
    return this.stops[0]?.cause;
  }

  /** False if only a new attempt, which reads the record, can tell where the steps stand. */
  get mayRepeat(): boolean {
    return this.stops.every(({ kind }) => kind === 'unknown');
  }

  /** True if an attempt that finds a step's result missing would go on without it. */
  get maySkip(): boolean {
    return this.owner.grant.journal.allSteps.some(({ remedy }) => remedy === 'skip');
  }

  async step(name: string, work: StepWork, options: StepOptions = {}): Promise<unknown> {
    const { runtime, journal } = this.owner.grant;
    const where = checkStep(this.reached, name, work, options);
    if (this.closed) throw new Error(`${where} came after the end of its call. Await every step.`);
    this.method.checkInside(where);
    if (journal.steps.size >= MAX_STEPS && !journal.steps.has(name)) {
      throw new RangeError(`${where} is one more than the ${MAX_STEPS} that a call may have.`);
    }
    if (options.transaction) runtime.checkTransactions(where, options.transaction);

    const { halt } = this;
    const running = halt
      ? Promise.reject(new Stop(halt.kind, halt.cause))
      : new StepRun(this.owner, name, options, () => this.workHasThrown).run(work);
    this.running.add(running);
    try {
      return asType(await running, options.type, runtime.framework.hides);
    } catch (thrown) {
      throw this.noteThrown(thrown);
    } finally {
      this.running.delete(running);
    }
  }

  /** Calls a `@Resumable()` method, and waits for all steps that it has begun. */
  resumable(call: MethodCall): Promise<unknown> {
    const called = this.method.call(call, this.reached.size > 0, () => this.settled());
    this.methodEnd = Promise.allSettled([this.methodEnd, called]);
    const { hides } = this.owner.grant.runtime.framework;
    return called.then((result) => asType(result, call.type, hides));
  }

  /** Resolves when no step is running, and the code that waited for one has begun no other. */
  private async settled(): Promise<void> {
    while (this.running.size > 0) {
      await Promise.allSettled(this.running);
      await endOfTurn();
    }
  }

  /** Waits for the method and the steps, also if the work has not. */
  async close(): Promise<void> {
    await this.methodEnd;
    await this.settled();
    this.closed = true;
  }

  factsFor({ work }: Readonly<Facts>): StepFacts {
    const { method } = this;
    const progress = this.progress(work);
    return { progress, methodEnded: this.methodResult !== undefined, onlyAnswers: !!method.saved };
  }

  /** How the `@Resumable()` method ended, if that is final. */
  get methodResult(): MethodResult | undefined {
    const { result } = this.method;
    if (!result) return undefined;
    const progress = this.progress('running');
    const isDeclined = result.outcome.kind === 'error';
    const isFinal = progress !== 'open' && !(isDeclined && progress === 'partial');
    return isFinal ? result : undefined;
  }

  /** Whether running the work again, as it is now, would end the same way. */
  needsOperator({ work }: Readonly<Facts>): boolean {
    const { journal } = this.owner.grant;
    if (this.stops.some((stop) => stop.needsOperator)) return true;
    if (journal.allSteps.some(({ state, remedy }) => state === 'in-doubt' && !remedy)) return true;
    const decline = unansweredDecline(journal);
    const saidNo = work === 'declined' || this.method.result?.outcome.kind === 'error';
    return saidNo && decline !== undefined && this.reached.has(decline.name);
  }

  private get workHasThrown(): boolean {
    const { work } = this.owner.state;
    return this.method.thrown !== undefined || work === 'declined' || work === 'failed';
  }

  private progress(work: Facts['work']): Progress {
    const { reached, stops, halt, method } = this;
    const workFailed = work === 'failed' || (method.thrown ?? 'decline') !== 'decline';
    // The record has no steps any more, but a method that returned has had its effects.
    if (method.saved)
      return workFailed && method.saved.outcome.kind === 'value' ? 'partial' : 'settled';
    const [wasStopped, stepFailed] = [stops.length > 0, halt !== undefined];
    const run = { reached, wasStopped, stepFailed, workFailed, workReturned: work === 'returned' };
    return progressOf(this.owner.grant.journal, run);
  }

  /** Gives the error that the work is to see. */
  private noteThrown(thrown: unknown): unknown {
    if (thrown instanceof SavedError) return thrown.error;
    const stop = thrown instanceof Stop ? thrown : undefined;
    this.halt ??= stop ?? { kind: 'unknown', cause: thrown };
    if (!stop) return (this.error = thrown);
    this.stops.push(stop);
    return this.owner.grant.runtime.framework.exceptionFor(stop);
  }
}
