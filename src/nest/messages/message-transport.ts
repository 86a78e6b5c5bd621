import { isDeepStrictEqual } from 'node:util';
import type * as Microservices from '@nestjs/microservices';
import { lastValueFrom, throwError } from 'rxjs';
import { TooLate, type AttemptController } from '../../core/attempt-controller.js';
import { FAILURE, type Answer } from '../../core/ending.js';
import type { KeptResult } from '../../core/format/result.js';
import { encodeAndCopy } from '../../core/format/stored-form.js';
import type { Refusal } from '../../core/way-in.js';
import { type IdempotencyException } from '../exceptions.js';
import { exceptionFor } from '../refusals.js';
import type { Carrier } from '../guarded-handler.js';
import type { PlacedContext } from '../internals/enhancers.js';
import { messageHandlerOf } from '../internals/metadata.js';
import { serverOf, watchServers, type ServerOptions } from '../internals/servers.js';
import type { Arrival, Emission, Route, Transport } from '../transport.js';
import { reportsFailure, unpipedArgument, ValueExchange, type Kept } from '../value-exchange.js';
import { headersOf, patternText, subjectOf, type MessageContext } from './message-context.js';
import { deliveryOf, type Delivery } from './rabbit-acks.js';

/** Nest reads the payload, the context and a gRPC call from the first three. */
const FIRST_FREE_ARGUMENT = 3;

/** Stored format: a reply of several values, or of none, is a list under this key. */
const STREAM = '@stream';

function isStream(data: unknown): data is { [STREAM]: unknown[] } {
  return Object.hasOwn(Object(data) as object, STREAM);
}

function dataOf(values: readonly unknown[]): unknown {
  return values.length === 1 && !isStream(values[0]) ? values[0] : { [STREAM]: values };
}

type MessageRoute = Route & { readonly nest: typeof Microservices };

class MessageExchange extends ValueExchange<MessageRoute> {
  /** The context will not do: all handlers of an event share it, and a custom server may omit it. */
  readonly carrier: Carrier = {};
  private readonly server: ServerOptions;
  /** Set if the broker waits to hear what became of the message. */
  private readonly delivery: Delivery | undefined;
  private refused = false;

  constructor(route: MessageRoute, context: PlacedContext) {
    super(route, context);
    const args = context.getArgs();
    args[Math.max(args.length, FIRST_FREE_ARGUMENT)] = this.carrier;
    this.server = serverOf(args[1]);
    this.delivery = deliveryOf(args[1]);
  }

  arrival(): Arrival {
    const [payload, given] = this.context.getArgs<[unknown, MessageContext | undefined]>();
    const { exclusiveTo: patterns = [], oneWay } = this.route;
    const { queue, consumer } = this.server;
    const message = given ?? {};
    const subject = subjectOf(message);
    const operation = patterns.find((each) => each === subject) ?? patterns.toSorted().join(' ');
    return {
      kind: 'message',
      operation,
      route: `${oneWay ? 'event' : 'message'} ${operation}`,
      // Another service that gets the same event and shares the backend has not handled it. A
      // mismatch tells it so, where a replay would drop the event without a word.
      address: [[subject ?? operation, oneWay ? (queue ?? consumer?.groupId) : undefined]],
      caller: { user: message.user, headers: headersOf(message), holders: [message] },
      ...this.payloadOf(payload),
    };
  }

  override capture(controller: AttemptController): void {
    super.capture(controller);
    if (controller.state.inTransaction || this.route.settings.steps) this.delivery?.holdAcks();
  }

  /** An event's `RpcException` is none: a saved error counts as done, and nobody would see it. */
  override isDecline(error: unknown): boolean {
    if (this.route.oneWay || !(error instanceof this.route.nest.RpcException)) return false;
    const body = error.getError();
    return !(body instanceof Error) && !reportsFailure(body);
  }

  /** A message whose handler could not start must come again. */
  override entered(entry: Promise<unknown>): void {
    entry.catch((error: unknown) => error instanceof TooLate && this.giveBack('wait'));
  }

  override replay(result: KeptResult): Emission {
    this.delivery?.answered();
    return super.replay(result);
  }

  refuse(refusal: IdempotencyException): unknown {
    // Once the handler has run, it is the app that settles the message, unless it can run again.
    const state = this.controller?.state;
    this.refused =
      !state || state.work === 'not-started' || state.inTransaction || this.route.settings.steps;
    const isDone = refusal.code === 'IDEMPOTENCY_RESPONSE_NOT_KEPT';
    if (this.refused) this.delivery?.answered(isDone ? undefined : refusal);
    const { retryAfterSeconds } = refusal;
    const retry = retryAfterSeconds && { retryAfterSeconds };
    return new this.route.nest.RpcException({ ...(refusal.getResponse() as object), ...retry });
  }

  protected override async end(given: Answer): Promise<IdempotencyException | undefined> {
    const answer = this.delivery?.isGivenBack ? { ...FAILURE, byWork: true } : given;
    const objection = await super.end(answer);
    const { state, ending } = this.controller;
    const isCutShort = this.route.settings.steps && ending !== 'save' && ending !== 'free';
    // The handler of a transaction that a timeout has doomed may yet acknowledge its message.
    if (state.inTransaction && state.preempted) this.giveBack('not-committed');
    else if (objection || this.refused) return objection;
    else if (isCutShort) this.giveBack('interrupted');
    else this.delivery?.ran(answer.kind === 'failure');
    return objection;
  }

  /** An event is not done just because the app caught its error. Its redelivery would be dropped. */
  protected kindOfValues(values: readonly unknown[]): Answer['kind'] {
    const { work } = this.controller.state;
    const isSwallowed = this.route.oneWay && work !== 'returned' && values.at(-1) == null;
    if (!isSwallowed) return 'success';
    return work === 'declined' ? 'rejection' : 'failure';
  }

  protected async unfiltered(error: unknown): Promise<Emission> {
    const filter = new this.route.nest.BaseRpcExceptionFilter();
    return { values: [await lastValueFrom(filter.catch(error, this.context))] };
  }

  protected fail(error: unknown): unknown {
    return throwError(() => error);
  }

  protected keep(emission: Emission): Kept {
    if (this.route.oneWay) return { kind: 'value', text: 'null', emission };
    const data = 'error' in emission ? emission.error : dataOf(emission.values);
    const { text, copy } = encodeAndCopy(data);
    // A server's own serializer comes after us, and may hide the fields of a class.
    if (this.server.serializer && !isDeepStrictEqual(data, copy())) {
      throw new Error('The serializer could treat the stored value differently.');
    }
    return { kind: 'error' in emission ? 'error' : 'value', text, emission };
  }

  private giveBack(kind: Refusal['kind']): void {
    this.delivery?.answered(exceptionFor({ kind }));
  }

  protected restore(kind: Kept['kind'], data: unknown): Emission {
    if (kind === 'error') return { error: data };
    return { values: isStream(data) ? data[STREAM] : [data] };
  }
}

export const messageTransport: Transport = {
  roleOf: (method) => messageHandlerOf(method) && 'writes',

  async prepare(definition) {
    const { title, handler, method } = definition;
    const { patterns: declared, isEvent } = messageHandlerOf(method)!;
    if (declared.some((pattern) => 'rpc' in Object(pattern) && 'streaming' in Object(pattern))) {
      throw new Error(
        `${title} is a gRPC method, which @Idempotent() does not guard. Call IdempotencyService.run() in it.`,
      );
    }
    const patterns = declared.map(patternText);
    const nest = await watchServers(patterns);
    handler.addCarrier(unpipedArgument(-1), [nest.Payload()]);
    const route: MessageRoute = {
      ...definition,
      nest,
      exclusiveTo: patterns,
      keyField: "the message's idempotencyKey field",
      oneWay: isEvent,
      open: (context) => new MessageExchange(route, context),
    };
    return route;
  },
};
