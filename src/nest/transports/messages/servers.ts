import type * as Microservices from '@nestjs/microservices';
import { patternText } from './message-context.js';
import { watchDelivery } from './rabbit-acks.js';

type Handler = (payload: unknown, context: unknown) => unknown;

/** What is read of a Nest server. No message's context shows it. */
export interface ServerInside {
  readonly noAck?: boolean;
  readonly options?: {
    readonly serializer?: unknown;
    /** RabbitMQ and NATS. */
    readonly queue?: string;
    /** Kafka. */
    readonly consumer?: { readonly groupId?: string };
  };
}

type AddHandler = (
  this: ServerInside,
  pattern: unknown,
  handler: Handler,
  ...rest: never[]
) => void;

const guardedPatterns = new Set<string>();
const serversByContext = new WeakMap<object, ServerInside>();
let loading: Promise<typeof Microservices> | undefined;

/** A proxy, because Nest links the handlers of one event through properties of these functions. */
function noting(server: ServerInside, handler: Handler): Handler {
  return new Proxy(handler, {
    apply(target, self, args: Parameters<Handler>) {
      serversByContext.set(Object(args[1]) as object, server);
      if (!(server.noAck ?? true)) watchDelivery(args[1]);
      return target.apply(self, args);
    },
  });
}

async function load(): Promise<typeof Microservices> {
  const nest = await import('@nestjs/microservices');
  const prototype = nest.Server.prototype as unknown as { addHandler: AddHandler };
  const { addHandler } = prototype;
  prototype.addHandler = function (pattern, handler, ...rest) {
    const isGuarded = guardedPatterns.has(patternText(pattern));
    addHandler.call(this, pattern, isGuarded ? noting(this, handler) : handler, ...rest);
  };
  return nest;
}

/** Only an app with a guarded message handler loads the package. Await it before a server starts. */
export function watchServers(patterns: readonly string[]): Promise<typeof Microservices> {
  for (const pattern of patterns) guardedPatterns.add(pattern);
  return (loading ??= load());
}

/** The server that delivered a message, by the message's context. */
export function serverOf(context: unknown): ServerInside {
  return serversByContext.get(context as object) ?? {};
}
