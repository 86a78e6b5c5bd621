import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { Observable, type Subscriber } from 'rxjs';
import { unprotectedAttempt } from '../../../core/attempt.js';
import type { Reply } from '../../../core/format/result.js';
import { exceptionFor } from '../../exceptions.js';
import type { Pass } from '../../execution.js';
import { GATE, type Gate } from '../../guarded-handler.js';
import { Admission } from '../admission.js';
import type { Route, RouteDefinition } from '../transport.js';
import { arrivalOf, hasUnreadBody } from './arrival.js';
import { Exchange } from './exchange.js';
import { makeCheapToExtend, rawResponse } from './platforms.js';
import type { HttpRequest, HttpResponse } from './platforms.js';
import { readableBy, replayOn } from './replay.js';
import { isHeld } from './response-hold.js';

const READ_METHODS = new Set(['GET', 'HEAD', 'OPTIONS']);

export interface HttpRouteTraits {
  /** The handler takes `@Res()` or `@Next()` without passthrough. */
  readonly handlerSends: boolean;
  /** The interceptor comes a second time, after the route's other interceptors. */
  readonly interceptsTwice: boolean;
  /** The handler has `@Render()`. */
  readonly renders: boolean;
}

const FIRST_PASS = Symbol('first pass');

interface RoutedRequest extends HttpRequest {
  /** For the second pass. The subscriber is there if the claim has to wait for that pass. */
  [FIRST_PASS]?: { readonly route: HttpRoute; readonly subscriber?: Subscriber<unknown> };
}

/** Hands a request back to its route. It has none where a test has overridden our interceptor. */
export const secondPass: NestInterceptor = {
  intercept: (context, next) =>
    context.getArgByIndex<RoutedRequest>(0)[FIRST_PASS]?.route.intercept(context, next, 'second') ??
    next.handle(),
};

/** One request from top to bottom: identify it, claim its key, then run, replay or refuse. */
export class HttpRoute implements Route {
  private readonly admission: Admission;
  private readonly unprotected: Gate = { enter: (work) => work(unprotectedAttempt()) };
  /** Marks a request whose claim waits for an inner interceptor to read its body. */
  private readonly awaitingBody: Gate = {
    enter: () => {
      throw new Error('The handler was reached before its idempotency key was claimed.');
    },
  };

  constructor(
    private readonly definition: RouteDefinition,
    private readonly traits: HttpRouteTraits,
  ) {
    this.admission = new Admission(definition);
  }

  intercept(
    context: ExecutionContext,
    next: CallHandler,
    pass: Pass = 'first',
  ): Observable<unknown> {
    const [request, response] = context.getArgs<[RoutedRequest, HttpResponse]>();
    makeCheapToExtend(request, response);
    const comesAgain = pass === 'first' && this.traits.interceptsTwice;
    if (comesAgain) request[FIRST_PASS] = { route: this };
    const gate = request[GATE];
    if (gate instanceof Exchange) {
      return new Observable((subscriber) => {
        gate.follow(this.traits, subscriber, pass);
        next.handle().subscribe(subscriber);
      });
    }
    if (gate === this.unprotected) return next.handle();
    if (comesAgain && hasUnreadBody(request)) {
      request[GATE] = this.awaitingBody;
      return new Observable((subscriber) => {
        request[FIRST_PASS] = { route: this, subscriber };
        next.handle().subscribe(subscriber);
      });
    }

    const { handler, settings } = this.definition;
    const onlyReads = handler.skipsReads && READ_METHODS.has(request.method);
    const key = onlyReads ? undefined : this.admission.keyOf(context, request);
    if (key === undefined && !settings.transaction) {
      request[GATE] = this.unprotected;
      return next.handle();
    }
    return this.admission.observe((subscriber) => this.serve(context, next, key, subscriber, pass));
  }

  private async serve(
    context: ExecutionContext,
    next: CallHandler,
    key: string | undefined,
    subscriber: Subscriber<unknown>,
    pass: Pass,
  ): Promise<void> {
    const { traits } = this;
    const [request, response] = context.getArgs<[RoutedRequest, HttpResponse]>();
    const outcome = await this.admission.claim(context, arrivalOf(request), key);
    const raw = rawResponse(response);
    if (subscriber.closed || raw.headersSent || isHeld(raw)) {
      // A timeout answered while the claim was under way, or a `retry()` came back after a replay.
      if (outcome.kind === 'run') await outcome.ownership.release();
      throw exceptionFor({ kind: 'wait' });
    }

    if (outcome.kind === 'run') {
      const exchange = new Exchange(outcome.ownership, request, response, traits);
      request[GATE] = exchange;
      const before = pass === 'second' && request[FIRST_PASS]?.subscriber;
      if (before) exchange.follow(traits, before, 'first');
      exchange.follow(traits, subscriber, pass);
      next.handle().subscribe(subscriber);
    } else if (outcome.kind === 'replay') {
      const reply = readableBy(request, outcome.result as Reply);
      replayOn(response, 'kind' in reply ? reply : await reply);
      // A template would fail on the placeholder.
      if (traits.renders) response.render = response.view = () => response.send();
      if (traits.handlerSends) response.send();
      subscriber.next(undefined);
      subscriber.complete();
    } else {
      const refusal = exceptionFor(outcome);
      if (refusal.retryAfterSeconds)
        response.header('Retry-After', String(refusal.retryAfterSeconds));
      throw refusal;
    }
  }
}
