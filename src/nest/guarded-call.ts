import type { CallHandler } from '@nestjs/common';
import { Observable, tap, type Subscriber, type Subscription } from 'rxjs';
import { unprotectedAttempt } from '../core/attempt.js';
import { TooLate, type AttemptController } from '../core/attempt-controller.js';
import type { Call } from '../core/call.js';
import { endOfTurn } from '../core/end-of-turn.js';
import { FAILURE } from '../core/ending.js';
import type { KeptResult } from '../core/format/result.js';
import type { ErrorKind, Refusal, WayIn } from '../core/way-in.js';
import { defaultCaller, find, type Caller } from './caller.js';
import { IdempotencyException } from './exceptions.js';
import { errorForCaller, exceptionFor, kindOfError, payloadError } from './refusals.js';
import { GATE, type Gate, type Invoke } from './guarded-handler.js';
import { callerOf, callFor, keyOf } from './identify.js';
import { PROBE, type PlacedContext } from './internals/enhancers.js';
import type { Emission, Exchange, Route } from './transport.js';

const NO_VALUE: KeptResult = { kind: 'value', text: 'null' };

function isSame(one: Caller | undefined, other: Caller | undefined): boolean {
  return one?.scope === other?.scope && one?.digest === other?.digest;
}

/**
 * One call of a guarded handler, on any transport: identify it, claim its key, then run, replay or
 * refuse. It sits outside the app's interceptors, at level 0, and has a probe inside each of them.
 * As a `WayIn` it gives what the caller gets in place of a run, or nothing if the call goes on.
 */
export class GuardedCall implements Gate, WayIn<Emission | undefined> {
  /** Set if the call owns its key. */
  private controller: AttemptController | undefined;
  private admission: Promise<Emission | undefined> | undefined;
  private admittedAt = 0;
  private isUnprotected = false;
  private key: string | undefined;
  private caller: Caller | undefined;
  private callAs: ((caller: Caller) => Call) | undefined;
  /** For each level, how many subscribers wait for what is inside it. */
  private readonly waiting = [1];
  private nest!: Subscriber<unknown>;
  private chain: Subscription | undefined;

  constructor(
    private readonly route: Route,
    private readonly context: PlacedContext,
    private readonly exchange: Exchange,
    private readonly lastLevel: number,
  ) {}

  intercept(next: CallHandler): Observable<unknown> {
    return new Observable((nest) => {
      this.nest = nest;
      void this.proceed(0, () => this.startChain(next));
    });
  }

  run(controller: AttemptController): undefined {
    this.controller = controller;
    this.exchange.capture(controller);
  }

  replay(result: KeptResult): Emission | Promise<Emission> {
    return this.exchange.replay(result);
  }

  refuse(refusal: Refusal): Emission | Promise<Emission> {
    if (refusal.kind === 'not-kept' && this.route.oneWay) return this.replay(NO_VALUE);
    throw exceptionFor(refusal);
  }

  enter(args: unknown[], invoke: Invoke): unknown {
    const { controller, exchange } = this;
    if (!controller) return invoke(args, unprotectedAttempt());
    const entry = controller.enter((attempt) => exchange.runHandler(args, invoke, attempt));
    if (exchange.missedStart)
      entry.catch((error) => error instanceof TooLate && exchange.missedStart!());
    return entry;
  }

  passOn(): boolean {
    return this.controller !== undefined && this.exchange.passOn?.() === true;
  }

  kindOf(error: unknown): ErrorKind {
    return this.exchange.isDecline?.(error) ? 'decline' : kindOfError(error);
  }

  isAbandoned(): boolean {
    return this.waiting.includes(0);
  }

  retryOf(): Call | undefined {
    const { settings, engine, title } = this.route;
    if (settings.scope || this.key === undefined) return undefined;
    try {
      const source = this.exchange.arrival().caller;
      // Only a session carries a sign-in over to the next request.
      if (!find(source, 'session')) return undefined;
      const caller = defaultCaller(source, settings.header);
      // A caller whom nothing marks could be anyone, and gets no alias to a guest's record.
      const isAnyone = caller.digest === undefined && caller.scope === this.caller!.scope;
      return isAnyone || isSame(caller, this.caller) ? undefined : this.callAs!(caller);
    } catch (error) {
      engine.runtime.events.warnOf(`${title} left its caller without a scope`, error);
      return undefined;
    }
  }

  private startChain(next: CallHandler): void {
    const values: unknown[] = [];
    this.exchange.carrier[GATE] = this;
    if (this.lastLevel > 0) this.context[PROBE] = (level, inner) => this.probe(level, inner);
    this.chain = next.handle().subscribe({
      next: (value) => (this.controller ? values.push(value) : this.nest.next(value)),
      error: (error: unknown) => void this.finish({ error }),
      complete: () => void this.finish({ values }),
    });
    // A caller who hangs up does not stop protected work: its retry will want the result.
    this.nest.add(() => this.isUnprotected && this.chain!.unsubscribe());
  }

  /** Watches one level: who waits for it, and what passes through it on the way out. */
  private probe(level: number, inner: Observable<unknown>): Observable<unknown> {
    return new Observable((subscriber) => {
      let answered = false;
      const noteAnswer = (): void => void (answered = true);
      const noteError = (error: unknown): void => {
        answered = true;
        this.controller?.noteError(error);
      };
      this.waiting[level] = (this.waiting[level] ?? 0) + 1;
      subscriber.add(() => this.leave(level, answered));
      const watched = inner.pipe(tap({ next: noteAnswer, complete: noteAnswer, error: noteError }));
      void this.proceed(level, () => watched.subscribe(subscriber), subscriber);
    });
  }

  /** One subscriber has stopped waiting for a level. Unless the work is done, that is a timeout. */
  private leave(level: number, answered: boolean): void {
    this.waiting[level]!--;
    if (!answered || this.controller?.state.work === 'running') this.controller?.preempt();
  }

  /** Lets the call go further in, once its key is claimed and known to be the right one. */
  private async proceed(level: number, goOn: () => void, outer?: Subscriber<unknown>): Promise<void> {
    const isLast = level === this.lastLevel;
    let instead: Emission | undefined;
    try {
      if (!this.admission && (isLast || !this.exchange.awaitsBody?.())) {
        this.admittedAt = level;
        this.admission = this.admit();
      }
      if (level >= this.admittedAt && (isLast || level === this.admittedAt)) {
        instead = await this.admission;
      }
      if (!instead && isLast && level > this.admittedAt) await this.checkUnchanged();
    } catch (cause) {
      const error = payloadError(cause);
      instead = {
        error: error instanceof IdempotencyException ? this.exchange.refuse(error) : error,
      };
    }
    try {
      if (!instead) return void goOn();
      // The interceptors so far get neither a value nor an error, which would set off a fallback.
      this.emit(instead);
      this.chain?.unsubscribe();
      outer?.complete();
    } catch (error) {
      // From the `finalize()` of an app's interceptor. Left unhandled, it would end the process.
      this.route.engine.runtime.events.warnOf(`An interceptor of ${this.route.title} threw`, error);
    }
  }

  private async admit(): Promise<Emission | undefined> {
    const { route, context, exchange } = this;
    const arrival = exchange.arrival();
    this.key = exchange.onlyReads ? undefined : await keyOf(route, context, arrival);
    if (this.key === undefined && !route.settings.transaction) {
      this.isUnprotected = true;
      if (this.admittedAt < this.lastLevel) this.caller = await this.readCallerIfAny();
      return undefined;
    }
    this.caller = await callerOf(route, context, arrival);
    this.callAs = await callFor(route, context, arrival, this.key);
    // Requests that take each step together, as behind a shared backend's batches, cost less CPU.
    if (route.engine.runtime.backend.inProcess) await endOfTurn();
    return route.engine.serve(this.callAs(this.caller), this);
  }

  /** A call without a key needs no caller, so its `scope` function may well find none. */
  private readCallerIfAny(): Promise<Caller | undefined> {
    return callerOf(this.route, this.context, this.exchange.arrival()).catch(() => undefined);
  }

  /** A record that was claimed before an interceptor named the caller could go to a stranger. */
  private async checkUnchanged(): Promise<void> {
    const { route, context, exchange, controller } = this;
    if (exchange.onlyReads || (controller && controller.state.work !== 'not-started')) return;
    const key = await keyOf(route, context, exchange.arrival()).catch(() => null);
    if (key === this.key && isSame(await this.readCallerIfAny(), this.caller)) return;
    await controller?.end(FAILURE);
    throw new Error(
      `An interceptor of ${route.title} changed the ${key === this.key ? 'caller' : 'idempotency key'} after @Idempotent() had read it. Set it in a guard or middleware, which run earlier.`,
    );
  }

  private async finish(emission: Emission): Promise<void> {
    const { controller, exchange } = this;
    this.leave(0, true);
    if (!controller) return this.emit(emission);
    if ('error' in emission) {
      controller.noteError(emission.error);
      emission = { error: errorForCaller(controller.state, emission.error) };
    }
    const final = exchange.finish(emission);
    this.emit(final instanceof Promise ? await final : final);
  }

  private emit(emission: Emission): void {
    if ('error' in emission) return this.nest.error(emission.error);
    for (const value of emission.values) this.nest.next(value);
    this.nest.complete();
  }
}
