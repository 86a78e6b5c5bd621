import type { IdempotencyException } from '../../exceptions.js';
import type { Acknowledger } from '../value/dialect.js';
import { serverOf } from './servers.js';

interface Message {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly replyTo?: string };
}

type Verb = 'ack' | 'nack' | 'reject';

/** The part of an amqplib channel that settles a message. */
type Channel = Record<Verb, (message: Message, ...flags: boolean[]) => void>;

interface Delivery {
  settled: boolean;
  /** Set while acknowledgements wait for a commit. */
  held?: (() => void)[] | undefined;
}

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
      if (delivery) delivery.settled = true;
      const [allUpTo] = verb === 'reject' ? [] : flags;
      if (allUpTo) settledUpTo = deliveryTag;
      send(message, ...flags);
    };
  }
}

/** Settles the messages that never reach the handler, which would otherwise have done it. */
class RabbitAcknowledger implements Acknowledger {
  private readonly delivery: Delivery = { settled: false };

  constructor(
    private readonly channel: Channel,
    private readonly message: Message,
  ) {
    deliveries.set(message, this.delivery);
  }

  /** An acknowledgement before the commit would lose the message if the commit failed. */
  awaitCommit(): void {
    this.delivery.held = [];
  }

  answered(refusal?: IdempotencyException): void {
    const { channel, message, delivery } = this;
    const { held } = delivery;
    const settle = (action: () => void): void => {
      delivery.held = undefined;
      unlessClosed(action);
    };
    if (held && !refusal) return settle(() => held[0]?.());

    // A request has been answered, also by a refusal, and its sender decides about a retry.
    if (!refusal || message.properties.replyTo) {
      setImmediate(settle, () => channel.ack(message));
      return;
    }
    // Later, so that the app's filter can go first, and so that a redelivery does not spin.
    const { retryAfterSeconds = 0 } = refusal;
    const giveBack = (): void => channel.nack(message, false, retryAfterSeconds > 0);
    setTimeout(settle, retryAfterSeconds * 1000, giveBack).unref();
  }
}

function unlessClosed(settle: () => void): void {
  try {
    settle();
  } catch {
    // The channel has closed, and the broker delivers its messages again.
  }
}

/** Nothing unless the message came from RabbitMQ and waits for an acknowledgement. */
export function rabbitAcknowledger(context: unknown): Acknowledger | undefined {
  const rabbit = Object(context) as { getChannelRef?(): Channel; getMessage(): Message };
  const channel = rabbit.getChannelRef?.();
  if (!channel || (serverOf(context).noAck ?? true)) return undefined;
  watchChannel(channel);
  return new RabbitAcknowledger(channel, rabbit.getMessage());
}
