import { isDeepStrictEqual } from 'node:util';
import { lastValueFrom, throwError } from 'rxjs';
import type { Attempt } from '../../core/attempt.js';
import type { AttemptController } from '../../core/attempt-controller.js';
import { FAILURE, type Answer } from '../../core/ending.js';
import type { KeptResult } from '../../core/format/result.js';
import { encodeAndCopy } from '../../core/format/stored-form.js';
import { TooLate } from '../../core/way-in.js';
import type { IdempotencyException } from '../exceptions.js';
import type { Carrier, Invoke } from '../guarded-handler.js';
import type { PlacedContext } from '../internals/enhancers.js';
import { deliveryOf } from '../internals/servers.js';
import { ReplyMeter } from '../long-replies.js';
import type { Arrival, Emission, Route } from '../transport.js';
import { reportsFailure, ValueExchange, type Kept } from '../value-exchange.js';
import type { Nest } from './brokers.js';
import type { Delivery, Outcome } from './delivery.js';
import { isGrpcFailure } from './grpc.js';
import { subjectOf, type MessageContext } from './message-context.js';
import { hasStarted, outcomeOf, type Try } from './message-try.js';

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

export interface MessageRoute extends Route {
  readonly nest: Nest;
  readonly patterns: readonly string[];
  readonly isGrpc: boolean;
  /** The operation in the id of a record of this pattern. */
  operationOf(pattern: string, ofEvent: boolean): string;
}

/** One message in one guarded handler. An event may be tried several times. */
export class MessageExchange extends ValueExchange<MessageRoute> {
  /** Not the context: all handlers of an event share it, and a custom server may omit it. */
  readonly carrier: Carrier = {};
  readonly delivery: Delivery;
  readonly isEvent: boolean;
  /** The latest run of the handler. */
  entry: Promise<unknown> | undefined;
  private current: Try = {};

  constructor(route: MessageRoute, context: PlacedContext) {
    super(route, context);
    const args = context.getArgs();
    args[Math.max(args.length, FIRST_FREE_ARGUMENT)] = this.carrier;
    this.delivery = deliveryOf(args[1]);
    this.isEvent = this.delivery.isEvent || route.oneWay === true;
  }

  /** Whether work that has not finished is safe to run again. */
  get isRepeatable(): boolean {
    const { transaction, steps } = this.route.settings;
    return transaction !== false || steps;
  }

  get refusal(): IdempotencyException | undefined {
    return this.current.refusal;
  }

  get hasStarted(): boolean {
    return hasStarted(this.current);
  }

  /** The outcome of the current try, once it has ended. */
  get outcome(): Outcome {
    return outcomeOf(this.current, this.isRepeatable && !this.delivery.isGivenBack);
  }

  beginTry(): void {
    this.current = {};
  }

  /** The part of the arrival that cannot fail to be read. */
  naming(): Pick<Arrival, 'kind' | 'operation' | 'route' | 'address'> {
    const { patterns, oneWay } = this.route;
    const subject = subjectOf(this.context.getArgByIndex<MessageContext | undefined>(1) ?? {});
    const pattern = patterns.find((each) => each === subject) ?? patterns.toSorted().join(' ');
    return {
      kind: 'message',
      operation: this.route.operationOf(pattern, this.isEvent),
      route: `${oneWay ? 'event' : 'message'} ${pattern}`,
      address: [[subject ?? pattern, oneWay ? this.group : undefined]],
    };
  }

  arrival(): Arrival {
    const { delivery, group } = this;
    const { recordKey } = delivery;
    return {
      ...this.naming(),
      // Stored format: the address of a @MessagePattern() has no group, as in format 1.
      version: group && !this.route.oneWay ? JSON.stringify([group, recordKey]) : recordKey,
      caller: delivery.caller(),
      fallbackKey: this.isEvent ? delivery.position : undefined,
      ...this.payloadOf(delivery.readable(this.context.getArgByIndex(0))),
    };
  }

  override capture(controller: AttemptController): void {
    super.capture(controller);
    this.current.controller = controller;
    // An early acknowledgement would lose the message if the commit or a step then failed.
    if (this.isRepeatable) this.delivery.holdAcks();
  }

  override async runHandler(args: unknown[], invoke: Invoke, attempt: Attempt): Promise<unknown> {
    try {
      return await super.runHandler(args, invoke, attempt);
    } catch (error) {
      // With this exception, the app asks for the record to come again.
      if (error instanceof this.route.nest.KafkaRetriableException) attempt.allowRetry();
      throw error;
    }
  }

  override isTooLong(held: readonly unknown[]): boolean {
    if (this.isRepeatable || (held.length < 2 && !this.current.meter)) return false;
    this.current.meter ??= new ReplyMeter(this.route.settings.maxResponseBytes);
    return this.current.meter.exceeds(held);
  }

  /** An event's `RpcException` is no decline: saved, it would count as done with nobody told. */
  override isDecline(error: unknown): boolean {
    const { nest, isGrpc, settings } = this.route;
    const isDeliberate =
      error instanceof nest.RpcException ||
      // Nest 11 has no such class.
      (nest.GrpcException && error instanceof nest.GrpcException);
    if (this.route.oneWay || !isDeliberate) return false;
    const body = error.getError();
    if (body instanceof Error || reportsFailure(body)) return false;
    return !(isGrpc && isGrpcFailure(body, settings.steps));
  }

  /** A message whose handler could not start must come again. */
  override entered(entry: Promise<unknown>): void {
    const outcome = this.isEvent ? 'postponed' : 'answered';
    this.entry = entry.catch((error) => error instanceof TooLate && this.delivery.settle(outcome));
  }

  override replay(result: KeptResult): Emission {
    this.current.isReplay = true;
    // A saved error would have Kafka fetch the event again for ever.
    return this.isEvent ? { values: [null] } : super.replay(result);
  }

  refuse(refusal: IdempotencyException): unknown {
    this.current.refusal = refusal;
    return new this.route.nest.RpcException(this.delivery.bodyOf(refusal));
  }

  protected override mayPassOn(): boolean {
    return !this.isRepeatable && !this.controller.state.preempted;
  }

  protected override end(given: Answer): Promise<IdempotencyException | undefined> {
    const isGivenBack = this.isEvent && this.delivery.isGivenBack;
    const answer = isGivenBack ? { ...FAILURE, byWork: true } : given;
    this.current.answer = answer.kind;
    return super.end(answer);
  }

  /** An event is not done just because the app caught its error. Its redelivery would be dropped. */
  protected kindOfValues(values: readonly unknown[]): Answer['kind'] {
    const { work } = this.controller.state;
    const isSwallowed = this.isEvent && work !== 'returned' && values.at(-1) == null;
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

  protected keep(given: Emission): Kept {
    const { route, delivery } = this;
    if (route.oneWay) return { kind: 'value', text: 'null', emission: given };
    if (this.current.meter?.isOver) throw new Error('Part of the reply has gone out.');
    const emission =
      'error' in given ? given : { values: given.values.map((each) => this.storable(each)) };
    const data = 'error' in emission ? emission.error : dataOf(emission.values);
    const { text, copy } = encodeAndCopy(data);
    // A server's own serializer comes after us, and may hide the fields of a class.
    if (delivery.server.options.serializer && !isDeepStrictEqual(data, copy())) {
      throw new Error('The serializer could treat the stored value differently.');
    }
    return { kind: 'error' in emission ? 'error' : 'value', text, emission };
  }

  protected restore(kind: Kept['kind'], data: unknown): Emission {
    if (kind === 'error') return { error: this.delivery.revive(data) };
    return { values: isStream(data) ? data[STREAM] : [data] };
  }

  /**
   * An event's queue or group, for its fingerprint. Another service that gets the same event and
   * shares the backend then meets a mismatch, where a replay would drop the event without a word.
   */
  private get group(): string | undefined {
    const { queue, consumer } = this.delivery.server.options;
    return this.isEvent ? (queue ?? consumer?.groupId) : undefined;
  }

  private storable(value: unknown): unknown {
    const { RmqRecord, NatsRecord, MqttRecord } = this.route.nest;
    if (value instanceof RmqRecord || value instanceof NatsRecord || value instanceof MqttRecord) {
      throw new Error('Nest unwraps a record by its class, which a stored copy lacks.');
    }
    return this.delivery.storable(value);
  }
}
