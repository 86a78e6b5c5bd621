import { randomUUID } from 'node:crypto';
import type { CallHandler, ExecutionContext } from '@nestjs/common';
import { Observable, type Subscriber } from 'rxjs';
import { unprotectedAttempt } from '../../../core/attempt.js';
import type { Outcome } from '../../../core/engine.js';
import type { Reply } from '../../../core/result.js';
import {
  exceptionFor,
  IdempotencyKeyMissingException,
  IdempotencyPayloadUnsupportedException,
  payloadError,
} from '../../exceptions.js';
import { GATE, type Gate } from '../../guarded-handler.js';
import { keyFrom, keyFromHeader } from '../../key.js';
import { callerOf } from '../caller.js';
import type { Route, RouteDefinition } from '../transport.js';
import { Exchange } from './exchange.js';
import { makeCheapToExtend, rawResponse, type HttpRequest, type HttpResponse } from './messages.js';
import { readableBy, replayOn } from './replay.js';
import { contentOf, fingerprintOf, hasUnreadBody, pathOf } from './request-fingerprint.js';

const READ_METHODS = new Set(['GET', 'HEAD', 'OPTIONS']);

const UNPROTECTED: Gate = { enter: (work) => work(unprotectedAttempt()) };

/** Marks a request whose claim waits for an inner interceptor to read its body. */
const AWAITING_BODY: Gate = {
  enter: () => {
    throw new Error('The handler was reached before its idempotency key was claimed.');
  },
};

export interface HttpRouteTraits {
  /** The handler takes `@Res()` or `@Next()` without passthrough. */
  readonly handlerSends: boolean;
  /** The interceptor comes a second time, after the route's other interceptors. */
  readonly interceptsTwice: boolean;
}

/** One request from top to bottom: identify it, claim its key, then run, replay or refuse. */
export class HttpRoute implements Route {
  private readonly header: string;

  constructor(
    private readonly definition: RouteDefinition,
    private readonly traits: HttpRouteTraits,
  ) {
    this.header = definition.settings.header.trim().toLowerCase();
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const [request, response] = context.getArgs<[HttpRequest, HttpResponse]>();
    makeCheapToExtend(request, response);
    const gate = request[GATE];
    if (gate && gate !== AWAITING_BODY) return next.handle();
    if (!gate && this.traits.interceptsTwice && hasUnreadBody(request)) {
      request[GATE] = AWAITING_BODY;
      return next.handle();
    }

    const key = this.keyOf(context, request);
    if (key === undefined && !this.definition.settings.transaction) {
      request[GATE] = UNPROTECTED;
      return next.handle();
    }
    return new Observable((subscriber) => {
      this.serve(context, next, key, subscriber, request, response).catch((error: unknown) =>
        subscriber.error(payloadError(error)),
      );
    });
  }

  private keyOf(context: ExecutionContext, request: HttpRequest): string | undefined {
    const { settings, handler } = this.definition;
    if (handler.skipsReads && READ_METHODS.has(request.method)) return undefined;
    const key = settings.key
      ? keyFrom(settings.key(context))
      : keyFromHeader(request.headers[this.header]);
    if (key !== undefined || !settings.required) return key;
    throw new IdempotencyKeyMissingException(
      settings.key
        ? 'The request lacks the value that this route uses as its idempotency key.'
        : `The ${settings.header.trim()} header is missing. Send a unique value, such as a UUID, and the same one on every retry.`,
    );
  }

  private async serve(
    context: ExecutionContext,
    next: CallHandler,
    key: string | undefined,
    subscriber: Subscriber<unknown>,
    request: HttpRequest,
    response: HttpResponse,
  ): Promise<void> {
    const outcome = await this.claim(context, request, key);
    if (subscriber.closed || rawResponse(response).headersSent) {
      // A timeout answered while the claim was under way.
      if (outcome.kind === 'run') await outcome.ownership.release();
      return subscriber.error(exceptionFor({ kind: 'wait' }));
    }

    if (outcome.kind === 'run') {
      const exchange = new Exchange(outcome.ownership, request, response, this.traits.handlerSends);
      request[GATE] = exchange;
      subscriber.add(() => exchange.chainClosed());
      subscriber.add(next.handle().subscribe(subscriber));
    } else if (outcome.kind === 'replay') {
      replayOn(response, await readableBy(request, outcome.result as Reply));
      if (this.traits.handlerSends) response.send();
      subscriber.next(undefined);
      subscriber.complete();
    } else {
      const refusal = exceptionFor(outcome);
      if (refusal.retryAfterSeconds)
        response.header('Retry-After', String(refusal.retryAfterSeconds));
      subscriber.error(refusal);
    }
  }

  private claim(
    context: ExecutionContext,
    request: HttpRequest,
    key: string | undefined,
  ): Promise<Outcome> {
    const { engine, settings } = this.definition;
    const { scope, credentials } = callerOf(this.definition, context, request);
    const route = `${request.method} ${pathOf(request)}`;
    const begin = (content: unknown[]): Promise<Outcome> =>
      engine.begin(
        // A request without a key still needs its transaction, and gets a key that nobody can repeat.
        { kind: 'http', operation: '', scope, key: key ?? randomUUID(), route },
        fingerprintOf(request, credentials, content),
        settings,
      );

    if (key === undefined) return begin([]);
    if (settings.payload)
      return Promise.resolve(settings.payload(context)).then((payload) => begin([payload]));
    if (hasUnreadBody(request)) {
      throw new IdempotencyPayloadUnsupportedException(
        415,
        'No parser read the body of this request, so a retry cannot be compared with it. Send a Content-Type that the server parses, or give the route a payload option.',
      );
    }
    const content = contentOf(request);
    return Array.isArray(content) ? begin(content) : content.then(begin);
  }
}
