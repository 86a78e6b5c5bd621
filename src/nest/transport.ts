import type { CallHandler } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import type { Observable } from 'rxjs';
import type { Attempt } from '../core/attempt.js';
import type { AttemptController } from '../core/attempt-controller.js';
import type { Subject } from '../core/format/identity.js';
import type { KeptResult } from '../core/format/result.js';
import type { Runtime } from '../core/runtime.js';
import type { CallerSource } from './caller.js';
import type { Method } from './decorating.js';
import type { IdempotencyException } from './exceptions.js';
import type { Carrier, GuardedHandler, Invoke } from './guarded-handler.js';
import { PLACEMENT, type PlacedContext, type Placement } from './internals/enhancers.js';
import type { RouteSettings } from './options.js';

/** A guarded handler of one class, in one app. */
export interface RouteDefinition {
  /** `Class.method`, for error messages only. */
  readonly title: string;
  readonly prototype: object;
  readonly handler: GuardedHandler;
  /** The function that Nest calls, after every decorator. */
  readonly method: Method;
  readonly settings: RouteSettings;
  readonly runtime: Runtime;
  readonly config: ApplicationConfig;
  readonly adapterHost: HttpAdapterHost;
}

export interface Route extends RouteDefinition {
  /** The message patterns whose records would be shared with another guarded handler of theirs. */
  readonly exclusiveTo?: readonly string[];
  /** Tells a caller without a key which field takes it, such as "an idempotencyKey argument". */
  readonly keyField?: string;
  /** Set when nobody reads the result, so that a call that is known to have run is simply done. */
  readonly oneWay?: boolean;
  open(context: PlacedContext): Exchange;
  /** In place of one `GuardedCall`, for a transport that may try a call more than once. */
  intercept?(exchange: Exchange, next: CallHandler): Observable<unknown>;
}

/** One way into an app: HTTP, GraphQL or messages. */
export interface Transport {
  /** `undefined` if the method is none of its handlers. `@Idempotent()` on a class skips reads. */
  roleOf(method: Method): 'writes' | 'reads' | undefined;
  /** Called at start-up, before Nest reads the handler's metadata. Throws if it cannot be guarded. */
  prepare(definition: RouteDefinition): Route | Promise<Route>;
}

/** What leaves a chain of interceptors. */
export type Emission = { readonly values: readonly unknown[] } | { readonly error: unknown };

/** A call as it came in. Stored format: the fields of `address` and `content`, and their order. */
export interface Arrival extends Pick<Subject, 'kind' | 'operation' | 'route'> {
  readonly caller: CallerSource;
  /** The value of the field that may hold the key. */
  readonly keyInPayload?: unknown;
  /** The key of a call that brings none, if the transport can tell its repeats by itself. */
  readonly fallbackKey?: string | undefined;
  /** Where the call was sent, which must be equal in a retry whatever the `payload` option says. */
  readonly address: readonly unknown[];
  /** The version of the API that answers, unless the address shows it. On Kafka, the record's key. */
  readonly version?: string | undefined;
  /** What must be equal in a retry, unless the `payload` option picks something else. */
  content(): unknown[] | Promise<unknown[]>;
  /** What parsing has taken away from the content, if anything. */
  lostInParsing?(): unknown;
}

/** One call on its transport. It reports facts, captures the answer and replays one. */
export abstract class Exchange<R extends Route = Route> {
  abstract readonly carrier: Carrier;
  readonly placement: Placement;
  /** Set for a request that only reads, on a route that takes any method. */
  onlyReads = false;
  protected controller!: AttemptController;

  constructor(
    readonly route: R,
    readonly context: PlacedContext,
  ) {
    this.placement = context[PLACEMENT]!;
  }

  /** The call owns its key: from now on its answer goes to the controller before it goes out. */
  capture(controller: AttemptController): void {
    this.controller = controller;
  }

  /** Whether one of the app's interceptors may yet have to read the body. */
  awaitsBody?(): boolean;
  abstract arrival(): Arrival;
  /** Calls the handler, and leaves nothing lazy in its value: that work belongs to the attempt. */
  abstract runHandler(args: unknown[], invoke: Invoke, attempt: Attempt): Promise<unknown>;
  /** Whether the error is of the type with which this transport's handlers say no. */
  isDecline?(error: unknown): boolean;
  /** `entry` settles as the handler does, or rejects with `TooLate` if that may no longer start. */
  entered?(entry: Promise<unknown>): void;
  /** Asked after each value. If so, the values that are held go out now, and cannot be kept. */
  isTooLong?(held: readonly unknown[]): boolean;
  /** Calls `listener` once the caller has hung up or has got its answer, which may be at once. */
  onCallerGone?(listener: () => void): void;
  /** Takes what the interceptors made of a captured call, and gives what Nest is to get. */
  abstract finish(emission: Emission): Emission | Promise<Emission>;
  abstract replay(result: KeptResult): Emission | Promise<Emission>;
  /** Gives the error to throw. */
  abstract refuse(refusal: IdempotencyException): unknown;
  /** Express only: the handler has passed the request on to another guarded route. */
  passOn?(): boolean;
}
