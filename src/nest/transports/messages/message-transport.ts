import { isDeepStrictEqual } from 'node:util';
import type { ExecutionContext } from '@nestjs/common';
import type * as Microservices from '@nestjs/microservices';
import { lastValueFrom, throwError } from 'rxjs';
import { encodeAndCopy } from '../../../core/format/stored-form.js';
import type { IdempotencyException } from '../../exceptions.js';
import type { Transport } from '../transport.js';
import { reportsFailure } from '../value/dialect.js';
import type { Acknowledger, Answer, Dialect, Incoming, Kept } from '../value/dialect.js';
import { ValueRoute } from '../value/value-route.js';
import { headersOf, patternText, subjectOf, type MessageContext } from './message-context.js';
import { rabbitAcknowledger } from './rabbit-acks.js';
import { serverOf, watchServers } from './servers.js';

// The metadata of @nestjs/microservices, which the root import must not load.
const PATTERNS = 'microservices:pattern';
const HANDLER_TYPE = 'microservices:handler_type';
const EVENT_HANDLER = 2;
const PAYLOAD_PARAMETER = 3;
/** Nest reads the payload, the context and a gRPC call from the first three. */
const FIRST_FREE_ARGUMENT = 3;

/** Stored format: a reply of several values, or of none, is a list under this key. */
const STREAM = '@stream';

function isStream(data: unknown): data is { [STREAM]: unknown[] } {
  return Object.hasOwn(Object(data) as object, STREAM);
}

class MessageDialect implements Dialect {
  readonly kind = 'message';
  readonly keyField = "the message's idempotencyKey field";
  readonly defaultParameters = { [`${PAYLOAD_PARAMETER}:0`]: { index: 0, pipes: [] } };
  readonly ready: Promise<unknown>;
  private nest!: typeof Microservices;

  constructor(
    private readonly patterns: readonly string[],
    readonly oneWay: boolean,
  ) {
    this.ready = watchServers(patterns).then((nest) => (this.nest = nest));
  }

  /** The context will not do: all handlers of an event share it, and a custom server may omit it. */
  markCall(args: unknown[]): void {
    args[Math.max(args.length, FIRST_FREE_ARGUMENT)] = {};
  }

  read(context: ExecutionContext): Incoming {
    const [payload, given] = context.getArgs<[unknown, MessageContext | undefined]>();
    const message = given ?? {};
    const { queue, consumer } = serverOf(given).options ?? {};
    const subject = subjectOf(message);
    const operation =
      this.patterns.find((pattern) => pattern === subject) ?? this.patterns.toSorted().join(' ');
    return {
      operation,
      route: `${this.oneWay ? 'event' : 'message'} ${operation}`,
      payload,
      // Another service that gets the same event and shares the backend has not handled it. A
      // mismatch tells it so, where a replay would drop the event without a word.
      address: [subject ?? operation, this.oneWay ? (queue ?? consumer?.groupId) : undefined],
      caller: { user: message.user, headers: headersOf(message) },
    };
  }

  acknowledger(context: ExecutionContext): Acknowledger | undefined {
    return rabbitAcknowledger(context.getArgByIndex(1));
  }

  refuse(refusal: IdempotencyException): unknown {
    const { retryAfterSeconds } = refusal;
    return new this.nest.RpcException({
      ...(refusal.getResponse() as object),
      ...(retryAfterSeconds && { retryAfterSeconds }),
    });
  }

  /** Never for an event: a saved error counts as done, and nobody would have seen it. */
  isDeliberate(error: unknown): boolean {
    if (this.oneWay || !(error instanceof this.nest.RpcException)) return false;
    const body = error.getError();
    return !(body instanceof Error) && !reportsFailure(body);
  }

  async unfiltered(error: unknown, context: ExecutionContext): Promise<Answer> {
    const filter = new this.nest.BaseRpcExceptionFilter();
    return { values: [await lastValueFrom(filter.catch(error, context))] };
  }

  fail(error: unknown): unknown {
    return throwError(() => error);
  }

  async keep(answer: Answer, context: ExecutionContext): Promise<Kept> {
    if (this.oneWay) return { kind: 'value', text: 'null', answer };
    let data: unknown;
    if ('error' in answer) data = answer.error;
    else if (answer.values.length === 1 && !isStream(answer.values[0])) data = answer.values[0];
    else data = { [STREAM]: answer.values };

    const { text, copy } = encodeAndCopy(data);
    // A server's own serializer comes after us, and may hide the fields of a class.
    const isSerialized = serverOf(context.getArgByIndex(1)).options?.serializer;
    if (isSerialized && !isDeepStrictEqual(data, copy())) {
      throw new Error('The serializer could treat the stored value differently.');
    }
    return { kind: 'error' in answer ? 'error' : 'value', text, answer };
  }

  restore(kind: Kept['kind'], data: unknown): Answer {
    if (kind === 'error') return { error: data };
    return { values: isStream(data) ? data[STREAM] : [data] };
  }
}

export const messageTransport: Transport = {
  serves: (method) => Reflect.hasMetadata(HANDLER_TYPE, method),

  onlyReads: () => false,

  prepare(definition) {
    const { title, method } = definition;
    const declared = Reflect.getMetadata(PATTERNS, method) as unknown[];
    if (declared.some((pattern) => 'rpc' in Object(pattern) && 'streaming' in Object(pattern))) {
      throw new Error(
        `${title} is a gRPC method, which @Idempotent() does not guard. Call IdempotencyService.run() in it.`,
      );
    }
    const patterns = declared.map(patternText);
    const isEvent = Reflect.getMetadata(HANDLER_TYPE, method) === EVENT_HANDLER;
    const dialect = new MessageDialect(patterns, isEvent);
    return new ValueRoute(definition, dialect, dialect.ready, patterns);
  },
};
