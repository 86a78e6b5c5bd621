import { clock } from '../../core/clock.js';
import { Delivery, type MessageServer, type Outcome } from './delivery.js';
import type { MessageContext } from './message-context.js';

interface Message {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly headers?: Record<string, unknown> };
}

type Verb = 'ack' | 'nack' | 'reject';

/** The part of an amqplib channel that is used here. */
interface Channel extends Record<Verb, (message: Message, ...flags: boolean[]) => void> {
  readonly connection?: { readonly serverProperties?: { readonly version?: string } };
  once(event: 'close', listener: () => void): unknown;
}

export interface RabbitContext {
  getChannelRef(): Channel;
  getMessage(): Message;
}

const REQUEUE_AFTER_MS = 1000;

/**
 * From RabbitMQ 4.3 on, only `reject` counts towards a queue's delivery limit. So an event that
 * needs a person ends at the limit, and one that only waits for its turn does not.
 */
const REQUEUES: Partial<Record<Outcome, { verb: Verb; afterMs: number }>> = {
  unknown: { verb: 'reject', afterMs: 10_000 },
  unfinished: { verb: 'reject', afterMs: REQUEUE_AFTER_MS },
  postponed: { verb: 'nack', afterMs: REQUEUE_AFTER_MS },
};

/** Of the outcomes that one event has in several handlers, the latest in this list counts. */
const PRECEDENCE: readonly (Outcome | undefined)[] = [
  undefined,
  'answered',
  'invalid',
  'unknown',
  'unfinished',
  'postponed',
];

/** Quorum queues have this limit by default, from RabbitMQ 4.0 on. */
const DEFAULT_DELIVERY_LIMIT = 20;
const DEAD_LETTERED = 'It goes to the dead-letter exchange, if its queue has one.';

const channels = new WeakMap<Channel, WatchedChannel>();
const deliveries = new WeakMap<Message, RabbitDelivery>();

/**
 * A channel on which the app acknowledges by hand. Its interceptors and filters may settle a
 * duplicate too, and RabbitMQ closes a channel on which a message is settled twice.
 */
class WatchedChannel {
  isClosed = false;
  /** The last delivery tag that was settled together with all before it. */
  settledUpTo = 0;
  readonly version: number;
  private readonly unwatched: Record<Verb, Channel[Verb]>;

  constructor(channel: Channel) {
    this.version = Number.parseFloat(channel.connection?.serverProperties?.version ?? '');
    this.unwatched = {
      ack: channel.ack.bind(channel),
      nack: channel.nack.bind(channel),
      reject: channel.reject.bind(channel),
    };
    channel.once('close', () => (this.isClosed = true));
    for (const verb of ['ack', 'nack', 'reject'] as const) {
      channel[verb] = (message, ...flags) => {
        const delivery = deliveries.get(message);
        if (delivery) delivery.settleForApp(verb, flags);
        else this.send(verb, message, flags);
      };
    }
  }

  send(verb: Verb, message: Message, flags: boolean[]): void {
    if (settlesAllBefore(verb, flags)) this.settledUpTo = message.fields.deliveryTag;
    this.unwatched[verb](message, ...flags);
  }
}

function settlesAllBefore(verb: Verb, [allUpTo]: boolean[]): boolean {
  return verb !== 'reject' && Boolean(allUpTo);
}

function requeues(verb: Verb, flags: boolean[]): boolean {
  return verb !== 'ack' && (flags[verb === 'nack' ? 1 : 0] ?? true);
}

/** A message that waits for an acknowledgement. Settles it where no handler has or will. */
export class RabbitDelivery extends Delivery {
  private readonly channel: WatchedChannel;
  private readonly message: Message;
  private settled: 'acknowledged' | 'requeued' | 'rejected' | undefined;
  private outcome: Outcome | undefined;
  private handlers = 0;
  private hasFailed = false;
  private holdsAcks = false;
  /** The flags of the app's acknowledgement, while that is held. */
  private heldAck: boolean[] | undefined;

  constructor(server: MessageServer, context: MessageContext & RabbitContext) {
    super(server, context);
    const rabbit: RabbitContext = context;
    const channel = rabbit.getChannelRef();
    this.channel = channels.get(channel) ?? new WatchedChannel(channel);
    this.message = rabbit.getMessage();
    channels.set(channel, this.channel);
    deliveries.set(this.message, this);
  }

  override get canComeAgain(): boolean {
    return this.settled ? this.settled === 'requeued' : !this.isSettledWithOthers;
  }

  override get isGivenBack(): boolean {
    return this.settled === 'requeued' || this.settled === 'rejected';
  }

  override enter(): void {
    this.handlers++;
  }

  override leave(failed: boolean): void {
    this.handlers--;
    this.hasFailed ||= failed;
    this.conclude();
  }

  override holdAcks(): void {
    this.holdsAcks = true;
  }

  override async keepAlive(): Promise<void> {
    if (this.channel.isClosed || this.settled) throw new Error('The event is back in its queue.');
  }

  override settle(outcome: Outcome): string | undefined {
    if (PRECEDENCE.indexOf(outcome) > PRECEDENCE.indexOf(this.outcome)) this.outcome = outcome;
    this.conclude();
    if (!this.canComeAgain) return super.settle(outcome);
    if (outcome === 'invalid') return DEAD_LETTERED;
    const verb = REQUEUES[outcome]?.verb;
    if (!verb || !this.isAtDeliveryLimit(verb)) return undefined;
    return `It has reached the delivery limit, unless a policy sets another. ${DEAD_LETTERED}`;
  }

  settleForApp(verb: Verb, flags: boolean[]): void {
    if (this.settled) return;
    if (verb === 'ack' && this.holdsAcks) {
      this.heldAck = flags;
      return;
    }
    this.markAs(verb, flags);
    // An app that acknowledges many at once could take a message whose requeue waits with them.
    const isOneByOne = this.channel.settledUpTo === 0 && !settlesAllBefore(verb, flags);
    if (this.settled === 'requeued' && isOneByOne) {
      // At once, an event whose handler keeps failing would come round thousands of times a second.
      clock.after(REQUEUE_AFTER_MS, () => this.send(verb, flags)).unref();
    } else this.send(verb, flags);
  }

  private get isSettledWithOthers(): boolean {
    return this.message.fields.deliveryTag <= this.channel.settledUpTo;
  }

  private isAtDeliveryLimit(verb: Verb): boolean {
    const { version, isClosed } = this.channel;
    if (isClosed || (verb === 'nack' && version >= 4.3)) return false;
    const declared = this.server.options.queueOptions?.arguments?.['x-delivery-limit'];
    const limit = declared ?? (version >= 4 ? DEFAULT_DELIVERY_LIMIT : undefined);
    return (this.message.properties.headers?.['x-delivery-count'] ?? 0) === limit;
  }

  private conclude(): void {
    if (this.handlers > 0) return;
    const { outcome, heldAck } = this;
    const requeue = outcome && REQUEUES[outcome];
    if (requeue) {
      const flags = requeue.verb === 'nack' ? [false, true] : [true];
      clock.after(requeue.afterMs, () => this.settleNow(requeue.verb, flags)).unref();
      return;
    }
    this.holdsAcks = false;
    if (heldAck) this.settleNow('ack', heldAck);
    else if (outcome === 'invalid') this.settleNow('reject', [false]);
    // After the reply to a request has been sent.
    else if (outcome && !this.hasFailed) setImmediate(() => this.settleNow('ack', []));
  }

  private settleNow(verb: Verb, flags: boolean[]): void {
    if (this.settled) return;
    this.markAs(verb, flags);
    this.send(verb, flags);
  }

  private markAs(verb: Verb, flags: boolean[]): void {
    if (verb === 'ack') this.settled = 'acknowledged';
    else this.settled = requeues(verb, flags) ? 'requeued' : 'rejected';
  }

  private send(verb: Verb, flags: boolean[]): void {
    if (this.isSettledWithOthers) return;
    try {
      this.channel.send(verb, this.message, flags);
    } catch {
      // The channel has closed, and the broker delivers its messages again.
    }
  }
}
