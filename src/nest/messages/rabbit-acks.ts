import { clock } from '../../core/clock.js';
import { type IdempotencyException } from '../exceptions.js';
import { exceptionFor } from '../refusals.js';

interface Message {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly replyTo?: string };
}

type Verb = 'ack' | 'nack' | 'reject';

/** The part of an amqplib channel that settles a message. */
type Channel = Record<Verb, (message: Message, ...flags: boolean[]) => void>;

type RabbitContext = { getChannelRef?(): Channel; getMessage?(): Message };

const watchedChannels = new WeakSet<Channel>();
const deliveries = new WeakMap<Message, Delivery>();

/**
 * For a channel on which the app acknowledges by hand. Its interceptors and filters may settle a
 * duplicate too, and RabbitMQ closes a channel on which a message is settled twice.
 */
function watchChannel(channel: Channel): void {
  if (watchedChannels.has(channel)) return;
  watchedChannels.add(channel);
  let settledUpTo = 0;
  for (const verb of ['ack', 'nack', 'reject'] as const) {
    const send = channel[verb].bind(channel);
    channel[verb] = (message, ...flags) => {
      const delivery = deliveries.get(message);
      const { deliveryTag } = message.fields;
      if (delivery && (delivery.settled || deliveryTag <= settledUpTo)) return;
      if (delivery?.held && verb === 'ack') {
        delivery.held.push(() => channel.ack(message, ...flags));
        return;
      }
      if (delivery) delivery.settled = verb;
      const [allUpTo] = verb === 'reject' ? [] : flags;
      if (allUpTo) settledUpTo = deliveryTag;
      send(message, ...flags);
    };
  }
}

/** Settles a message that never reaches the handler, which would otherwise have done it. */
export class Delivery {
  settled: Verb | undefined;
  /** Set while acknowledgements wait for the end of the attempt. */
  held: (() => void)[] | undefined;

  constructor(
    private readonly channel: Channel,
    private readonly message: Message,
  ) {}

  /** The app has told the broker that the event is not done. */
  get isGivenBack(): boolean {
    return (
      !this.message.properties.replyTo && (this.settled === 'nack' || this.settled === 'reject')
    );
  }

  /** An early acknowledgement would lose the message if the commit or a step then failed. */
  holdAcks(): void {
    this.held = [];
  }

  /** The call owned its key, so the app settles the message. */
  ran(failed: boolean): void {
    const ack = this.held?.[0];
    if (ack && failed) this.answered(exceptionFor({ kind: 'not-committed' }));
    else this.settle(ack);
  }

  /** No handler will settle the message. Without a refusal, the call was replayed. */
  answered(refusal?: IdempotencyException): void {
    const { channel, message } = this;
    // A request has been answered, also by a refusal, and its sender decides about a retry.
    if (!refusal || message.properties.replyTo) {
      setImmediate(() => this.settle(() => channel.ack(message)));
      return;
    }
    // Later, so that the app's filter can go first, and so that a redelivery does not spin.
    const { retryAfterSeconds = 0 } = refusal;
    const giveBack = (): void => channel.nack(message, false, retryAfterSeconds > 0);
    clock.after(retryAfterSeconds * 1000, () => this.settle(giveBack)).unref();
  }

  private settle(action: (() => void) | undefined): void {
    this.held = undefined;
    try {
      action?.();
    } catch {
      // The channel has closed, and the broker delivers its messages again.
    }
  }
}

/** Call as the message arrives: a guard or another handler of the event may settle it at once. */
export function watchDelivery(context: unknown): void {
  const rabbit = Object(context) as RabbitContext;
  const [channel, message] = [rabbit.getChannelRef?.(), rabbit.getMessage?.()];
  if (!channel || !message || deliveries.has(message)) return;
  watchChannel(channel);
  deliveries.set(message, new Delivery(channel, message));
}

/** Nothing unless the message came from RabbitMQ and waits for an acknowledgement. */
export function deliveryOf(context: unknown): Delivery | undefined {
  const message = (Object(context) as RabbitContext).getMessage?.();
  return message && deliveries.get(message);
}
