import type * as Microservices from '@nestjs/microservices';
import { patternText } from '../messages/message-context.js';
import { watchDelivery } from '../messages/rabbit-acks.js';
import { unsupportedNest } from './enhancers.js';

type Handler = (payload: unknown, context: unknown) => unknown;

export interface ServerOptions {
  readonly serializer?: unknown;
  /** RabbitMQ and NATS. */
  readonly queue?: string;
  /** Kafka. */
  readonly consumer?: { readonly groupId?: string };
}

/** What is read of a Nest server. No message's context shows it. */
interface ServerInside {
  readonly noAck?: boolean;
  readonly options?: ServerOptions;
  addHandler?: (pattern: unknown, handler: Handler, ...rest: never[]) => void;
}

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

function watchHandlers(prototype: ServerInside): void {
  const { addHandler } = prototype;
  if (!addHandler) throw unsupportedNest("Nest's servers have no addHandler()");
  prototype.addHandler = function (pattern, handler, ...rest) {
    const isGuarded = guardedPatterns.has(patternText(pattern));
    addHandler.call(this, pattern, isGuarded ? noting(this, handler) : handler, ...rest);
  };
}

async function load(): Promise<typeof Microservices> {
  const nest = await import('@nestjs/microservices');
  watchHandlers(nest.Server.prototype as object);
  // Kafka's server keeps the handlers of regular expressions by itself.
  const kafka = nest.ServerKafka.prototype;
  if (Object.hasOwn(kafka, 'addHandler')) watchHandlers(kafka as object);
  return nest;
}

/** Only an app with a guarded message handler loads the package. Await it before a server starts. */
export function watchServers(patterns: readonly string[]): Promise<typeof Microservices> {
  for (const pattern of patterns) guardedPatterns.add(pattern);
  return (loading ??= load());
}

/** The options of the server that delivered a message. A custom server may give no context. */
export function serverOf(context: unknown): ServerOptions {
  if (context !== Object(context)) return {};
  const server = serversByContext.get(context as object);
  if (!server) throw unsupportedNest('A server took its handlers without Server.addHandler()');
  return server.options ?? {};
}
