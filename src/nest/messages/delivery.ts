import type { IncomingHttpHeaders } from 'node:http';
import type { IdempotencyException } from '../exceptions.js';
import type { CallerSource } from '../caller.js';
import { decodedFields } from './decoded.js';
import { headersOf, type MessageContext } from './message-context.js';

/** What is known of the Nest server that a message came through. No message's context shows it. */
export interface MessageServer {
  readonly options: {
    readonly serializer?: unknown;
    readonly deserializer?: unknown;
    /** RabbitMQ and NATS. */
    readonly queue?: string;
    readonly queueOptions?: { readonly arguments?: Record<string, unknown> };
    /** Kafka. */
    readonly consumer?: { readonly groupId?: string };
    readonly run?: { readonly autoCommit?: boolean };
  };
  readonly isKafka: boolean;
  /** RabbitMQ with `noAck: false`. */
  readonly acksByHand: boolean;
  readonly isClosing: boolean;
  close(): Promise<unknown>;
  /** What the server does to a reply before it sends it. */
  serialize(reply: unknown): unknown;
}

/**
 * What became of a message in one guarded handler.
 *
 * - `ran`: the handler had it, so the rest is up to the app.
 * - `not-run`: the app's own pipe, interceptor or option function kept it from the handler.
 * - `answered`: nothing is left to do. An event was a duplicate, or a request has its answer.
 * - `invalid`: it must never run, for its key, its payload, its caller or its age.
 * - `unknown`: it can run only after an operator has acted.
 * - `unfinished`: its transaction or its steps failed, and it is safe to run again.
 * - `postponed`: another attempt is running, or the store is away.
 */
export type Outcome =
  'ran' | 'not-run' | 'answered' | 'invalid' | 'unknown' | 'unfinished' | 'postponed';

/**
 * One message, as all of its handlers share it. This class serves a transport that delivers a
 * message once and hears nothing back. A subclass holds what is different on its broker.
 */
export class Delivery {
  /** Nobody waits for a reply, whichever decorator the handler has. */
  isEvent = false;
  /** Every replica gets each request, and the sender takes the first reply. */
  reachesEveryReplica = false;

  constructor(
    readonly server: MessageServer,
    protected readonly context: MessageContext,
  ) {}

  /** Whether the broker still has the message, and brings it again if it is given back. */
  get canComeAgain(): boolean {
    return false;
  }

  /** Whether the app has told the broker that the message is not done. */
  get isGivenBack(): boolean {
    return false;
  }

  /** Set where an error is what gives a message back. */
  readonly returnsOnError: boolean = false;

  /** Names the message in the broker's log. */
  get position(): string | undefined {
    return undefined;
  }

  /** Whom or what the sender says that the message is about. */
  get recordKey(): string | undefined {
    return undefined;
  }

  caller(): CallerSource {
    const { context } = this;
    return { user: context.user, headers: this.headers(), holders: [context] };
  }

  /** The message as the plain data that its key and fingerprint are read from. */
  readable(payload: unknown): unknown {
    return this.server.options.deserializer ? decodedFields(payload) : payload;
  }

  /** A handler, or the dispatch to all handlers, has begun. `leave` must follow. */
  enter(): void {}

  /** `failed` if an event's handler ends in an error. */
  leave(_failed: boolean): void {}

  /** The message is not done before all handlers have left, whatever the app tells the broker. */
  holdAcks(): void {}

  /** Called every few seconds while a message waits. Throws if the broker wants it back. */
  async keepAlive(): Promise<void> {}

  /** Tells the broker. If that loses the message, gives a sentence that says how. */
  settle(outcome: Outcome): string | undefined {
    return outcome === 'ran' || outcome === 'answered'
      ? undefined
      : 'The transport does not deliver it again.';
  }

  /** The content of the `RpcException` that the sender gets. */
  bodyOf(refusal: IdempotencyException): object {
    const { retryAfterSeconds } = refusal;
    return {
      ...(refusal.getResponse() as object),
      ...(retryAfterSeconds && { retryAfterSeconds }),
    };
  }

  /** A value of a reply, in a form whose stored copy is sent as the same bytes. */
  storable(value: unknown): unknown {
    return value;
  }

  /** Makes a stored error fit to be sent. */
  revive(error: unknown): unknown {
    return error;
  }

  protected headers(): IncomingHttpHeaders {
    return headersOf(this.context);
  }
}
