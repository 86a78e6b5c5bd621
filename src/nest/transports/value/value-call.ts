import { HttpStatus, type CallHandler, type ExecutionContext } from '@nestjs/common';
import { from, isObservable, lastValueFrom, toArray } from 'rxjs';
import type { Observable, Subscriber } from 'rxjs';
import { unprotectedAttempt } from '../../../core/attempt.js';
import type { Ownership } from '../../../core/ownership.js';
import { NOT_KEPT, type Encoded } from '../../../core/format/result.js';
import { decodeValue } from '../../../core/format/stored-form.js';
import {
  IdempotencyException,
  IdempotencyInProgressException,
  isDefiniteError,
  notCommitted,
} from '../../exceptions.js';
import { Execution, type Ending } from '../../execution.js';
import { GATE, type Carrier, type Gate } from '../../guarded-handler.js';
import type { Acknowledger, Answer, Dialect } from './dialect.js';
import type { Filter } from './enhancers.js';

/** An error that has been through the app's filters, and must not go through them again. */
export class FilteredError {
  constructor(readonly error: unknown) {}
}

function valuesOf(source: Observable<unknown>): Promise<unknown[]> {
  return lastValueFrom(source.pipe(toArray()));
}

/** Leaves nothing lazy in the value: an observable's work belongs to the attempt. */
async function drained(returned: unknown): Promise<unknown> {
  const value = await returned;
  return isObservable(value) ? from(await valuesOf(value)) : value;
}

/**
 * One call, seen from outside all of its interceptors. It holds the answer until it is saved, and
 * swaps the saved answer in for a retry. `ValueRoute`, further in, tells it which of the two to do.
 */
export class ValueCall implements Carrier {
  [GATE]?: Gate;
  /** Nest has an answer, so it is too late to start. */
  ended = false;
  /** Stays set if the interceptors stop waiting for the claim. */
  claiming = false;
  private execution: Execution | undefined;
  private saved: Encoded | undefined;
  private refusal: IdempotencyException | undefined;
  private handlerError: unknown;
  private inTransaction = false;
  private readonly acknowledger: Acknowledger | undefined;

  constructor(
    private readonly dialect: Dialect,
    private readonly context: ExecutionContext,
    private readonly appFilters: readonly Filter[],
  ) {
    this.acknowledger = dialect.acknowledger?.(context);
  }

  /** Subscribes to the rest of Nest's chain, and answers the subscriber. */
  watch(chain: Observable<unknown>, subscriber: Subscriber<unknown>): () => void {
    const values: unknown[] = [];
    const end = (answer: Answer): void => {
      this.ended = true;
      this.settle(answer).then(
        (final) => {
          if ('error' in final) return subscriber.error(final.error);
          for (const value of final.values) subscriber.next(value);
          subscriber.complete();
        },
        (error: unknown) => subscriber.error(error),
      );
    };
    const subscription = chain.subscribe({
      next: (value) => (this.isUnprotected ? subscriber.next(value) : values.push(value)),
      error: (error: unknown) => end({ error }),
      complete: () => end({ values }),
    });
    // A caller who hangs up does not stop protected work: its retry will want the result.
    return () => {
      if (this.isUnprotected) subscription.unsubscribe();
    };
  }

  runUnprotected(): void {
    this[GATE] = { enter: (work) => work(unprotectedAttempt()) };
  }

  run(ownership: Ownership): void {
    const execution = (this.execution = new Execution(ownership));
    this.refusal = undefined;
    this.inTransaction = ownership.policy.transaction !== false;
    if (this.inTransaction) this.acknowledger?.awaitCommit();
    this[GATE] = {
      enter: (work) =>
        execution
          .enter((attempt) => drained(work(attempt)))
          .catch((error: unknown) => {
            this.handlerError = error;
            if (execution.state !== 'waiting') throw error;
            if (this.ended || execution.deserted) this.missedItsTurn();
            // Its transaction could not be opened.
            throw error instanceof IdempotencyException ? this.refuse(error) : error;
          }),
    };
  }

  replay(saved: Encoded): void {
    this.saved = saved;
    this.refusal = undefined;
  }

  /** Returns the error to throw. */
  refuse(refusal: IdempotencyException): unknown {
    this.refusal = refusal;
    return this.dialect.refuse(refusal);
  }

  /** Passes the call on to the rest of the interceptors. */
  follow(next: CallHandler, subscriber: Subscriber<unknown>): void {
    this.execution?.follow(subscriber);
    next.handle().subscribe(subscriber);
  }

  private get isUnprotected(): boolean {
    return this[GATE] !== undefined && !this.execution;
  }

  /** A timeout answered before the handler could start, and its message must come again. */
  private missedItsTurn(): void {
    this.acknowledger?.answered(new IdempotencyInProgressException());
  }

  private async settle(answer: Answer): Promise<Answer> {
    const { saved, execution, refusal, dialect } = this;
    if (execution) return this.conclude(execution, answer);
    if (saved || refusal) this.acknowledger?.answered(refusal);
    else if (this.claiming) this.missedItsTurn();
    if (!saved) return answer;
    return final(dialect.restore(saved.kind, decodeValue(saved.text), this.context));
  }

  private async conclude(execution: Execution, answer: Answer): Promise<Answer> {
    const [ending, outgoing] = await this.judge(execution, answer);
    // The handler of a transaction that a timeout has doomed may yet acknowledge its message.
    if (this.inTransaction && ending.kind === 'lost' && execution.state !== 'waiting') {
      this.refusal = notCommitted();
    }
    const mayGoOut = await execution.conclude(ending);
    const last = mayGoOut ? outgoing : { error: this.refuse(notCommitted()) };
    if (this.refusal) this.acknowledger?.answered(this.refusal);
    else this.acknowledger?.ran(ending.kind === 'failure');
    return last;
  }

  /** Never rejects: the record must be concluded whatever happens. */
  private async judge({ state, overtaken }: Execution, given: Answer): Promise<[Ending, Answer]> {
    if (overtaken || state === 'running' || state === 'waiting') {
      return [{ kind: 'lost' }, given];
    }
    // An interceptor that maps with an async function emits promises.
    let answer = 'error' in given ? given : await attempted(Promise.all(given.values));
    if ('error' in answer) {
      if (!this.isTheAnswer(answer.error, state === 'failed')) {
        return [{ kind: state === 'failed' ? 'failure' : 'lost' }, answer];
      }
      answer = await this.filtered(answer.error);
    } else if (this.failedQuietly(state === 'failed')) {
      return [{ kind: 'failure', declined: true }, answer];
    }
    try {
      const { kind, text, answer: outgoing } = await this.dialect.keep(answer, this.context);
      return [{ kind: 'result', result: { kind, text } }, final(outgoing)];
    } catch {
      return [{ kind: 'result', result: NOT_KEPT }, final(answer)];
    }
  }

  /** An event is not done just because the app caught its error. Its redelivery would be dropped. */
  private failedQuietly(handlerFailed: boolean): boolean {
    if (this.acknowledger?.isGivenBack) return true;
    return handlerFailed && this.dialect.oneWay === true && !isDefiniteError(this.handlerError);
  }

  /** Whether the error is the work's answer, and not a failure to give one. */
  private isTheAnswer(error: unknown, handlerFailed: boolean): boolean {
    const { dialect, handlerError } = this;
    if (!handlerFailed) {
      return isDefiniteError(error) && error.getStatus() !== Number(HttpStatus.REQUEST_TIMEOUT);
    }
    if (handlerError instanceof IdempotencyException) return false;
    // Interceptors often wrap every error in the transport's type, so ask what the handler threw.
    return [error, handlerError].some(isDefiniteError) || dialect.isDeliberate(handlerError);
  }

  /** Does what Nest would do next, so that what is saved is what the caller gets. */
  private async filtered(error: unknown): Promise<Answer> {
    const filter = this.appFilters.findLast(
      ({ exceptionMetatypes: types }) =>
        types.length === 0 || types.some((type) => error instanceof type),
    );
    try {
      const returned = filter?.func(error as never, this.context);
      if (returned === undefined) return await this.dialect.unfiltered(error, this.context);
      const value: unknown = await Promise.resolve(returned);
      return { values: isObservable(value) ? await valuesOf(value) : [value] };
    } catch (thrown) {
      return { error: thrown };
    }
  }
}

function attempted(values: Promise<unknown[]>): Promise<Answer> {
  return values.then(
    (settled) => ({ values: settled }),
    (error: unknown) => ({ error }),
  );
}

function final(answer: Answer): Answer {
  return 'error' in answer ? { error: new FilteredError(answer.error) } : answer;
}
