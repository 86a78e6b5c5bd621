import type { CallHandler } from '@nestjs/common';
import { Observable, tap, type Subscriber, type Subscription } from 'rxjs';
import { unprotectedAttempt } from '../core/attempt.js';
import type { AttemptController } from '../core/attempt-controller.js';
import type { Call } from '../core/call.js';
import { FAILURE } from '../core/ending.js';
import type { KeptResult } from '../core/format/result.js';
import { serve } from '../core/serve.js';
import type { ErrorKind, Refusal, WayIn } from '../core/way-in.js';
import { IdempotencyException } from './exceptions.js';
import { errorForCaller, exceptionFor, kindOfError, payloadError } from './refusals.js';
import { GATE, type Gate, type Invoke } from './guarded-handler.js';
import { Identifier } from './identify.js';
import { PROBE } from './internals/enhancers.js';
import type { Emission, Exchange } from './transport.js';

const NO_VALUE: KeptResult = { kind: 'value', text: 'null' };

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
  /** For each level, how many subscribers wait for what is inside it. */
  private readonly waiting = [1];
  private nest!: Subscriber<unknown>;
  private chain: Subscription | undefined;

  constructor(
    private readonly exchange: Exchange,
    private readonly identifier = new Identifier(exchange),
  ) {}

  intercept(next: CallHandler): Observable<unknown> {
    return new Observable((nest) => {
      this.nest = nest;
      void this.proceed(0, () => this.startChain(next));
    });
  }

  /**
   * Serves a call that has no other interceptor, and so nothing to probe or to emit to. `handle`
   * runs the pipes and the handler. Gives what Nest is to send.
   */
  async interceptAlone(handle: () => Promise<unknown>): Promise<unknown> {
    let emission: Emission | undefined;
    try {
      emission = await this.admit();
    } catch (cause) {
      emission = this.turnAway(cause);
    }
    if (!emission) {
      this.exchange.carrier[GATE] = this;
      if (!this.controller) return handle();
      try {
        emission = { values: [await handle()] };
      } catch (error) {
        emission = { error };
      }
      this.leave(0, true);
      emission = await this.report(this.controller, emission);
    }
    if ('error' in emission) throw emission.error;
    return emission.values[0];
  }

  /** Only starts the capture. `proceed` then lets the call go in. */
  run(controller: AttemptController): undefined {
    this.controller = controller;
    this.exchange.capture(controller);
  }

  replay(result: KeptResult): Emission | Promise<Emission> {
    return this.exchange.replay(result);
  }

  refuse(refusal: Refusal): Emission | Promise<Emission> {
    if (refusal.kind === 'not-kept' && this.exchange.route.oneWay) return this.replay(NO_VALUE);
    throw exceptionFor(refusal);
  }

  enter(args: unknown[], invoke: Invoke): unknown {
    const { controller, exchange } = this;
    if (!controller) return invoke(args, unprotectedAttempt());
    const entry = controller.enter((attempt) => exchange.runHandler(args, invoke, attempt));
    exchange.entered?.(entry);
    return entry;
  }

  passOn(): boolean {
    return this.controller !== undefined && this.exchange.passOn?.() === true;
  }

  kindOf(error: unknown): ErrorKind {
    return this.exchange.isDecline?.(error) ? 'decline' : kindOfError(error);
  }

  whoWaits(): 'caller' | 'background' | 'nobody' {
    if (this.waiting.includes(0, 1)) return 'nobody';
    return this.waiting[0] === 0 ? 'background' : 'caller';
  }

  onCallerGone(listener: () => void): void {
    this.exchange.onCallerGone?.(listener);
  }

  noteError(error: unknown): void {
    this.controller?.noteError(error);
  }

  retryOf(): Call | undefined {
    return this.identifier.retryOf();
  }

  private startChain(next: CallHandler): void {
    const values: unknown[] = [];
    const { carrier, context, placement } = this.exchange;
    carrier[GATE] = this;
    if (placement.interceptors > 0) context[PROBE] = (level, inner) => this.probe(level, inner);
    this.chain = next.handle().subscribe({
      next: (value) => {
        values.push(value);
        if (this.controller && !this.exchange.isTooLong?.(values)) return;
        for (const each of values.splice(0)) this.nest.next(each);
      },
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
        this.noteError(error);
      };
      this.waiting[level] = (this.waiting[level] ?? 0) + 1;
      subscriber.add(() => this.leave(level, answered));
      const watched = inner.pipe(tap({ next: noteAnswer, complete: noteAnswer, error: noteError }));
      void this.proceed(level, () => watched.subscribe(subscriber), subscriber);
    });
  }

  /** One subscriber has stopped waiting for a level. Without an answer, that preempts the work. */
  private leave(level: number, answered: boolean): void {
    this.waiting[level]!--;
    if (!answered || this.controller?.state.work === 'running') this.controller?.preempt();
  }

  /** Lets the call go further in, once its key is claimed and known to be the right one. */
  private async proceed(
    level: number,
    goOn: () => void,
    outer?: Subscriber<unknown>,
  ): Promise<void> {
    const { route, placement } = this.exchange;
    const isLast = level === placement.interceptors;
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
      instead = this.turnAway(cause);
    }
    try {
      if (!instead) return goOn();
      // The interceptors so far get neither a value nor an error, which would set off a fallback.
      this.emit(instead);
      this.chain?.unsubscribe();
      outer?.complete();
    } catch (error) {
      // From the `finalize()` of an app's interceptor. Left unhandled, it would end the process.
      route.runtime.events.warnOf(`An interceptor of ${route.title} threw`, error);
    }
  }

  private async admit(): Promise<Emission | undefined> {
    const { runtime } = this.exchange.route;
    const call = await this.identifier.identify();
    this.isUnprotected = !call;
    const others = call && runtime.backend.inProcess && runtime.pacing.gather();
    if (others) await others;
    return call && (await serve(runtime, call, this));
  }

  private turnAway(cause: unknown): Emission {
    const error = payloadError(cause);
    return { error: error instanceof IdempotencyException ? this.exchange.refuse(error) : error };
  }

  /** A record that was claimed before an interceptor named the caller could go to a stranger. */
  private async checkUnchanged(): Promise<void> {
    const { exchange, controller } = this;
    if (exchange.onlyReads || (controller && controller.state.work !== 'not-started')) return;
    const changed = await this.identifier.whatChanged();
    if (!changed) return;
    await controller?.end(FAILURE);
    throw new Error(
      `An interceptor of ${exchange.route.title} changed the ${changed} after @Idempotent() had read it. Set it in a guard or middleware, which run earlier.`,
    );
  }

  private async finish(emission: Emission): Promise<void> {
    const { controller } = this;
    this.leave(0, true);
    if (!controller) return this.emit(emission);
    // An interceptor that maps with an async function emits promises.
    if ('values' in emission && emission.values.some((value) => value instanceof Promise)) {
      const outcome = Promise.all(emission.values).then((values) => ({ values }));
      emission = await outcome.catch((error: unknown) => ({ error }));
    }
    const final = this.report(controller, emission);
    this.emit(final instanceof Promise ? await final : final);
  }

  /** Tells the attempt and the transport what has come back, and gives what Nest is to get. */
  private report(controller: AttemptController, emission: Emission): Emission | Promise<Emission> {
    if (!('error' in emission)) return this.exchange.finish(emission);
    controller.noteError(emission.error);
    return this.exchange.finish({ error: errorForCaller(controller.state, emission.error) });
  }

  private emit(emission: Emission): void {
    if ('error' in emission) return this.nest.error(emission.error);
    for (const value of emission.values) this.nest.next(value);
    this.nest.complete();
  }
}
