// Queues pass a method more than the message, and the rest differs with each delivery.

/** The part of a BullMQ job that is read here. */
interface Job {
  readonly data: unknown;
  readonly token?: string | undefined;
}

/** The part of an amqplib message that is read here. */
interface RawMessage {
  readonly content: Buffer;
  readonly fields: { readonly deliveryTag?: number };
  readonly properties: { readonly headers?: object | undefined };
}

function isJob(argument: unknown): argument is Job {
  return typeof Object(argument).moveToDelayed === 'function';
}

function isRawMessage(argument: unknown): argument is RawMessage {
  const { content, fields, properties } = Object(argument) as Partial<RawMessage>;
  return Buffer.isBuffer(content) && fields?.deliveryTag !== undefined && !!properties;
}

/** The arguments, without the attempt and without what belongs to one delivery. */
export function defaultPayloadOf(args: unknown[], attemptPositions: readonly number[]): unknown[] {
  const [job, message] = [args.find(isJob), args.find(isRawMessage)];
  const payload = args
    .filter((_, position) => !attemptPositions.includes(position))
    .map((argument) => {
      if (argument === job) return job?.data;
      if (argument === message) return message?.content;
      const isOfDelivery = argument === job?.token || argument === message?.properties.headers;
      return isOfDelivery || argument instanceof AbortSignal ? undefined : argument;
    });
  // An argument that is left out counts as one that is `undefined`.
  while (payload.length > 0 && payload.at(-1) === undefined) payload.pop();
  return payload;
}
