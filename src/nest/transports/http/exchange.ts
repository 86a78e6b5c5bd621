import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { isObservable, lastValueFrom, type Subscriber } from 'rxjs';
import type { Attempt } from '../../../core/attempt.js';
import type { Ownership } from '../../../core/ownership.js';
import { NOT_KEPT, type Result } from '../../../core/format/result.js';
import { notCommitted } from '../../exceptions.js';
import { Execution, tooLate, type Ending, type Pass, type Work } from '../../execution.js';
import { GATE, type Gate } from '../../guarded-handler.js';
import { carriesBody, clientHasGone, rawResponse } from './platforms.js';
import type { HttpRequest, HttpResponse } from './platforms.js';
import { readAhead } from './read-ahead.js';
import { headerChanges, snapshot } from './reply-headers.js';
import { ResponseHold, type HoldObserver } from './response-hold.js';

const LOST: Ending = { kind: 'lost' };

const CLOSED: Gate = { enter: tooLate };

/** Stands for the route that a request is on. */
interface Handler {
  /** It takes `@Res()` and answers for itself, perhaps long after it has returned. */
  readonly handlerSends: boolean;
}

/** A request that owns its key: it holds the reply, has it saved, and then lets it go. */
export class Exchange implements Gate, HoldObserver {
  private readonly execution: Execution;
  private readonly raw: ServerResponse;
  private readonly hold: ResponseHold;
  private readonly headersBefore: OutgoingHttpHeaders;
  private concluded = false;
  private handlerSetError = false;
  private streaming = false;
  private wroteByHand = false;
  private openSources = 0;
  private unansweredBeats = 0;
  /** The work of a later route, to which the handler passed the request with `next()`. */
  private sequel: { entry?: Promise<unknown> } | undefined;

  constructor(
    private readonly ownership: Ownership,
    private readonly request: HttpRequest,
    response: HttpResponse,
    private handler: Handler,
  ) {
    this.execution = new Execution(ownership);
    this.raw = rawResponse(response);
    this.headersBefore = snapshot(response);
    this.hold = ResponseHold.untilTold(this.raw, this);
    ownership.onBeat = () => this.checkForsaken();
    if (handler.handlerSends) this.watchDestroy();
  }

  enter(work: Work): Promise<unknown> {
    if (this.sequel) return (this.sequel.entry ??= this.runHandler(work, this.ownership.attempt));
    return this.execution.enter((attempt) => this.runHandler(work, attempt));
  }

  /** Notes who waits for the rest of a route's interceptors. */
  follow(handler: Handler, subscriber: Subscriber<unknown>, pass: Pass): void {
    if (handler !== this.handler) this.sequel = {};
    this.handler = handler;
    if (!this.sequel) this.execution.follow(subscriber, pass);
  }

  wrote(): void {
    this.watchConnection();
    this.wroteByHand ||= this.openSources === 0;
    if (this.mayEndEarly()) return this.cutShort();
    const { maxResponseBytes, transaction } = this.ownership.policy;
    if (this.hold.bytes <= maxResponseBytes || transaction) return;
    void this.conclude(this.endingOf(NOT_KEPT));
    this.hold.release();
  }

  piped(source: Readable): void {
    if (source.readableEnded) return;
    this.watchConnection();
    this.openSources++;
    let drained = false;
    // Ahead of the listener with which pipe() ends the response.
    source.prependOnceListener('end', () => {
      drained = true;
      this.openSources--;
    });
    source.once('close', () => drained || this.cutShort());
  }

  ended(): void {
    if (this.concluded) return;
    const { hold } = this;
    const declared = hold.headers['content-length'];
    const wrongLength =
      declared !== undefined &&
      Number(declared) !== hold.bytes &&
      carriesBody(hold.status) &&
      this.request.method !== 'HEAD';
    if (this.openSources > 0 || wrongLength || this.mayEndEarly()) return this.cutShort();

    const { refusal } = this.execution;
    if (refusal?.retryAfterSeconds && refusal.getStatus() === hold.status) {
      hold.headers['retry-after'] ??= String(refusal.retryAfterSeconds);
    }
    const headers = headerChanges(this.headersBefore, hold.headers);
    const reply: Result = { kind: 'reply', status: hold.status, headers, body: hold.body };
    void this.conclude(this.endingOf(reply)).then((deliverable) => this.deliver(deliverable));
  }

  /** Leaves nothing lazy in the value: Nest would drop an observable or a stream on a hang-up. */
  private async runHandler(work: Work, attempt: Attempt): Promise<unknown> {
    try {
      let value = await work(attempt);
      if (isObservable(value)) value = await lastValueFrom(value);
      const reading = readAhead(value, this.ownership.policy.maxResponseBytes);
      if (reading) value = await reading;
      this.handlerSetError = !this.hold.begun && this.raw.statusCode >= 400;
      return value;
    } catch (error) {
      // Nest 11 ends a reply that has begun, which would pass for a whole one.
      if (this.hold.begun && !this.hold.ended) this.cutShort();
      throw error;
    } finally {
      // Fastify compresses into a stream, and drops that stream for a client who has gone.
      if (clientHasGone(this.raw)) delete this.request.headers['accept-encoding'];
    }
  }

  /** Code that writes by hand may see that the client has gone, and leave out the rest. */
  private mayEndEarly(): boolean {
    return this.wroteByHand && clientHasGone(this.raw);
  }

  private endingOf(result: Result): Ending {
    const { status } = this.hold;
    const { state, overtaken } = this.execution;
    const { handlerSends } = this.handler;
    // A timeout outside Nest shows only in its status.
    const timedOut =
      (status === 408 && state !== 'failed' && !this.handlerSetError) ||
      (status >= 500 && state === 'running' && !handlerSends);
    if (overtaken || timedOut) return LOST;
    const declined = status >= 400 && (handlerSends || this.handlerSetError);
    return status >= 500 ? { kind: 'failure', declined } : { kind: 'result', result, declined };
  }

  private conclude(ending: Ending): Promise<boolean> {
    this.concluded = true;
    return this.execution.conclude(ending);
  }

  private deliver(deliverable: boolean): void {
    // Frameworks keep a request for a while, and the garbage collector would copy all that is on it.
    if (!this.handler.handlerSends) this.request[GATE] = CLOSED;
    if (deliverable) return this.hold.release();
    const refusal = notCommitted();
    const headers = {
      ...this.headersBefore,
      'content-type': 'application/json; charset=utf-8',
      'retry-after': String(refusal.retryAfterSeconds),
    };
    this.hold.replace(refusal.getStatus(), headers, JSON.stringify(refusal.getResponse()));
  }

  private cutShort(): void {
    if (this.concluded) return;
    const inTransaction = this.ownership.policy.transaction !== false;
    const concluded = this.conclude(LOST);
    // A transaction is rolled back, so no part of its reply may go out.
    if (inTransaction) void concluded.then(() => this.deliver(false));
    else this.hold.release();
  }

  private watchConnection(): void {
    if (this.streaming) return;
    this.streaming = true;
    this.raw.once('close', () => this.cutShort());
  }

  /** A client who hangs up leaves the handler to answer late. A handler that hangs up will not. */
  private watchDestroy(): void {
    const { raw } = this;
    const destroy = raw.destroy.bind(raw);
    raw.destroy = (error) => {
      this.cutShort();
      return destroy(error);
    };
  }

  /** Nest sends nothing for some results once the client has gone, so no `end` will come. */
  private checkForsaken(): void {
    const { state } = this.execution;
    const replyIsDue = state === 'failed' || (state === 'succeeded' && !this.handler.handlerSends);
    if (replyIsDue && clientHasGone(this.raw) && ++this.unansweredBeats > 1) this.cutShort();
  }
}
