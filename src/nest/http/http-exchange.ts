import type { ServerResponse } from 'node:http';
import { BaseExceptionFilter } from '@nestjs/core';
import { isObservable, lastValueFrom } from 'rxjs';
import type { Attempt } from '../../core/attempt.js';
import { RepeatRefused, type AttemptController } from '../../core/attempt-controller.js';
import { endOfTurn } from '../../core/end-of-turn.js';
import { NO_ANSWER, type Answer } from '../../core/ending.js';
import { NOT_KEPT, type KeptResult, type Reply } from '../../core/format/result.js';
import { TooLate } from '../../core/way-in.js';
import { IdempotencyException } from '../exceptions.js';
import { exceptionFor } from '../refusals.js';
import { GATE, type Gate, type Invoke } from '../guarded-handler.js';
import type { PlacedContext } from '../internals/enhancers.js';
import { Exchange, type Arrival, type Emission, type Route } from '../transport.js';
import {
  clientHasGone,
  isRead,
  makeCheapToExtend,
  onClientGone,
  rawResponse,
} from './platforms.js';
import type { HttpRequest, HttpResponse } from './platforms.js';
import { readAhead } from './read-ahead.js';
import { readableBy, Replay } from './replay.js';
import { ReplyCapture, type Captured } from './reply-capture.js';
import { HeaderBaseline } from './reply-headers.js';
import { arrivalOf, hasUnreadBody, isMultipart } from './request-content.js';

export interface HttpRoute extends Route {
  /** The handler takes `@Res()` or `@Next()`, and may answer long after it has returned. */
  readonly handlerSends: boolean;
  /** The handler has `@Render()`. */
  readonly renders: boolean;
  versionFor(request: HttpRequest): string | undefined;
}

/** A replay gives Nest a placeholder, and the saved reply takes the place of what Nest sends. */
const PLACEHOLDER: Emission = { values: [undefined] };

/** Frameworks keep a request for a while, and its gate would keep the whole call alive with it. */
const CLOSED_GATE: Gate = { enter: () => Promise.reject(new TooLate()), passOn: () => false };

const SENDERS = new Set<unknown>(['send', 'hijack', 'writeHead', 'write', 'end']);

/** A stand-in for the response that calls `notice` when somebody goes to send through it. */
function noticingSends(response: object, notice: () => void): object {
  let raw: object | undefined;
  return new Proxy(response, {
    get(target, name): unknown {
      const value: unknown = Reflect.get(target, name);
      if (SENDERS.has(name)) notice();
      return name === 'raw' && value ? (raw ??= noticingSends(value, notice)) : value;
    },
  });
}

function kindOf(status: number): Answer['kind'] {
  if (status < 400) return status < 300 ? 'success' : 'redirect';
  return status < 500 ? 'rejection' : 'failure';
}

/** One HTTP request. If it owns its key, its reply is held, reported, and then let go. */
export class HttpExchange extends Exchange<HttpRoute> {
  readonly carrier: HttpRequest;
  private readonly response: HttpResponse;
  private readonly raw: ServerResponse;
  private reply!: ReplyCapture;
  private baseline!: HeaderBaseline;
  /** How the chain of interceptors has ended. */
  private emission: Emission | undefined;
  private handlerSent = false;
  private handlerPassedOn = false;
  private handlerSetError = false;

  constructor(route: HttpRoute, context: PlacedContext) {
    super(route, context);
    [this.carrier, this.response] = context.getArgs<[HttpRequest, HttpResponse]>();
    this.raw = rawResponse(this.response);
    this.onlyReads = route.handler.skipsReads && isRead(this.carrier.method);
    makeCheapToExtend(this.carrier, this.response);
  }

  override awaitsBody(): boolean {
    const { carrier } = this;
    return hasUnreadBody(carrier) && (isMultipart(carrier) || !this.route.settings.payload);
  }

  arrival(): Arrival {
    return arrivalOf(this.carrier, this.route.versionFor(this.carrier));
  }

  refuse(refusal: IdempotencyException): unknown {
    const { retryAfterSeconds } = refusal;
    if (retryAfterSeconds && !this.raw.headersSent) {
      this.response.header('Retry-After', String(retryAfterSeconds));
    }
    return refusal;
  }

  replay(result: KeptResult): Emission | Promise<Emission> {
    const reply = readableBy(this.carrier, result as Reply);
    return 'then' in reply ? reply.then((decoded) => this.send(decoded)) : this.send(reply);
  }

  private send(reply: Reply): Emission {
    const { response, route } = this;
    // A timeout in middleware has answered while the claim was under way.
    if (this.raw.headersSent) throw exceptionFor({ kind: 'wait' });
    new Replay(response, reply);
    // A template would fail on the placeholder.
    if (route.renders) response.render = response.view = () => response.send();
    if (route.handlerSends) response.send();
    return PLACEHOLDER;
  }

  override capture(controller: AttemptController): void {
    const { raw, route } = this;
    super.capture(controller);
    if (raw.headersSent) {
      void controller.end({ kind: kindOf(raw.statusCode), result: NOT_KEPT });
      throw exceptionFor({ kind: 'wait' });
    }
    const { maxResponseBytes, transaction } = route.settings;
    this.baseline = new HeaderBaseline(this.response);
    // No part of a transaction's reply may go out before the commit.
    const maxBytes = transaction ? Infinity : maxResponseBytes;
    this.reply = new ReplyCapture(raw, maxBytes, (reply) => void this.end(reply));
    if (route.handlerSends) this.reply.watchDestroy();
  }

  async runHandler(args: unknown[], invoke: Invoke, attempt: Attempt): Promise<unknown> {
    const { reply, raw } = this;
    try {
      const lent = args.map((argument) => this.watchArgument(argument));
      let value = await invoke(lent, attempt);
      // Nest would drop an observable or a stream on a hang-up.
      if (isObservable(value)) value = await lastValueFrom(value);
      const reading = readAhead(value, this.route.settings.maxResponseBytes);
      if (reading) value = await reading;
      this.handlerSetError = !reply.begun && raw.statusCode >= 400;
      return value;
    } catch (error) {
      // Nest 11 ends a reply that has begun, which would pass for a whole one.
      if (reply.begun) reply.cutShort();
      throw error;
    } finally {
      // Fastify compresses into a stream, and drops that stream for a client who has gone.
      if (clientHasGone(raw)) delete this.carrier.headers['accept-encoding'];
    }
  }

  override onCallerGone(listener: () => void): void {
    onClientGone(this.raw, listener);
  }

  /** The later route's handler is part of this attempt's work. */
  override passOn(): boolean {
    const { attempt } = this.controller;
    let entered = false;
    this.carrier[GATE] = {
      enter: (args, invoke) => {
        if (entered) throw new RepeatRefused();
        entered = true;
        return this.runHandler(args, invoke, attempt);
      },
      passOn: () => this.passOn(),
    };
    return true;
  }

  finish(emission: Emission): Emission {
    this.emission = emission;
    const failed = 'error' in emission;
    if (failed && emission.error instanceof IdempotencyException) this.refuse(emission.error);
    // Nest sends nothing for some results once the client has gone, so no `end` may come.
    if (failed || !this.route.handlerSends) this.reply.expectEnd(this.route.settings.leaseMs / 2);
    return emission;
  }

  /** Lets us tell the handler's own reply from one that middleware sends while it runs. */
  private watchArgument(argument: unknown): unknown {
    const next = this.context.getArgByIndex<unknown>(2);
    if (argument === this.response) {
      return noticingSends(this.response, () => (this.handlerSent ||= !this.reply.begun));
    }
    if (argument !== next || typeof next !== 'function') return argument;
    return (...args: unknown[]): unknown => {
      this.handlerPassedOn = true;
      return next(...args);
    };
  }

  private answerOf({ status, headers: all, body }: Captured): Answer {
    const { emission, controller } = this;
    const thrown = emission && 'error' in emission ? emission.error : undefined;
    // What a later route sends is the work's, unless it is a timeout's.
    const sentByWork = this.handlerSent || (this.handlerPassedOn && status !== 408);
    // Neither the handler nor Nest has sent this, so middleware has.
    const cameEarly = this.route.handlerSends ? !thrown : !emission && status >= 400;
    const isTimeout = cameEarly || (status === 408 && !thrown && !this.handlerSetError);
    if (!sentByWork && isTimeout && controller.state.work === 'returned') controller.preempt();
    const kind = thrown instanceof IdempotencyException ? 'failure' : kindOf(status);
    const headers = this.baseline.changesIn(all, this.route.settings.replayCookies);
    const result =
      body === undefined ? NOT_KEPT : ({ kind: 'reply', status, headers, body } as const);
    return { kind, status, result, byWork: sentByWork || this.handlerSetError };
  }

  private async end(reply: Captured | undefined): Promise<void> {
    const { state } = this.controller;
    let answer = reply ? this.answerOf(reply) : NO_ANSWER;
    if (state.work === 'running' && !state.preempted && !answer.byWork && reply!.status < 400) {
      // A handler may send through `request.res` as its last step. A timeout leaves it running.
      await endOfTurn();
      if ((state.work as string) === 'returned') answer = { ...answer, byWork: true };
      // If the reply was the handler's after all, it tells of writes that will be rolled back.
      else if (state.inTransaction) this.controller.noteDoubt();
    }
    const objection = await this.controller.end(answer);
    if (!this.route.handlerSends && state.work !== 'not-started') this.carrier[GATE] = CLOSED_GATE;
    if (this.controller.grant.finished && this.controller.ending === 'save')
      this.reply.markAsReplay();
    if (objection && this.reply.discard()) await this.sendInstead(exceptionFor(objection));
    else this.reply.release();
  }

  /** Nest is done with the request by now, so this does what its exception handler would. */
  private async sendInstead(refusal: IdempotencyException): Promise<void> {
    const { context, route } = this;
    this.baseline.restore(this.response);
    this.refuse(refusal);
    try {
      const filter = this.placement.filterFor(refusal);
      const returned: unknown = filter ? await filter(context) : refusal;
      // A filter that was written for GraphQL or messages returns its answer and sends none.
      if (!(returned instanceof Error || isObservable(returned)) || this.raw.headersSent) return;
    } catch (error) {
      route.runtime.events.warnOf(`An exception filter of ${route.title} threw`, error);
    }
    new BaseExceptionFilter(route.adapterHost.httpAdapter).catch(refusal, context);
  }
}
