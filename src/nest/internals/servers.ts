import { isObservable, tap } from 'rxjs';
import { deliveryFor, isInGroup, type Nest } from '../messages/brokers.js';
import { Delivery, type MessageServer } from '../messages/delivery.js';
import { patternText } from '../messages/message-context.js';
import { unsupportedNest } from './enhancers.js';

/** Nest links the handlers of one event through `next`, and calls only the first itself. */
type Handler = ((...args: unknown[]) => unknown) & { next?: Handler };
type Method = (...args: unknown[]) => unknown;

/** What is used of a Nest server. */
interface ServerInside {
  readonly noAck?: boolean;
  readonly options?: MessageServer['options'];
  readonly serializer: { serialize(reply: unknown): unknown };
  addHandler?: (pattern: unknown, handler: Handler, isEvent?: boolean, extras?: Extras) => void;
  getHandlers(): Map<unknown, Handler>;
  close?: Method;
  handleEvent?: Method;
  dispatchMessage?: Method;
}

/** Metadata of a handler that Nest passes to `addHandler`, which learns nothing else of it. */
const EXTRAS = 'microservices:pattern_extras';
const UNGROUPED_ERROR = Symbol('the error for a server without a queue or group');
type Extras = { [UNGROUPED_ERROR]?: Error | undefined };

const NO_SERVER: MessageServer = {
  options: {},
  isKafka: false,
  acksByHand: false,
  isClosing: false,
  close: async () => undefined,
  serialize: (reply) => reply,
};

const guardedPatterns = new Set<string>();
const servers = new WeakMap<ServerInside, MessageServer>();
const watchedHandlers = new WeakSet<Handler>();
/** The keys of these two are the contexts of messages. */
const deliveries = new WeakMap<object, Delivery>();
const events = new WeakSet<object>();
let loading: Promise<Nest> | undefined;

function before(inside: ServerInside, name: keyof ServerInside, note: Method): void {
  const method = inside[name];
  if (typeof method !== 'function') throw unsupportedNest(`Nest's server has no ${name}()`);
  Reflect.set(inside, name, (...args: unknown[]) => {
    note(...args);
    return Reflect.apply(method, inside, args);
  });
}

/** Nest tells an event from a request by the packet's `id`, and shows a handler neither. */
function noteEvents(inside: ServerInside): void {
  before(inside, 'handleEvent', (_pattern, _packet, context) => events.add(Object(context)));
  // On TCP, Nest 12 goes round that method for an event whose handler has @MessagePattern().
  if (!inside.dispatchMessage) return;
  before(inside, 'dispatchMessage', (_socket, packet, _pattern, context) => {
    if (Object(packet).id === undefined) events.add(Object(context));
  });
}

function watchServer(nest: Nest, inside: ServerInside): MessageServer {
  const server = {
    options: inside.options ?? {},
    isKafka: inside instanceof nest.ServerKafka,
    acksByHand: !(inside.noAck ?? true),
    isClosing: false,
    close: async () => inside.close?.(),
    serialize: (reply: unknown) => inside.serializer.serialize(reply),
  };
  noteEvents(inside);
  // A microservice closes its server before any shutdown hook, and Kafka's waits for its handlers.
  before(inside, 'close', () => (server.isClosing = true));
  servers.set(inside, server);
  return server;
}

/** Keeps the delivery open until all handlers of the message and their filters have ended. */
async function dispatch(delivery: Delivery, callHandlers: () => unknown): Promise<unknown> {
  let failed = false;
  const error = (): void => void (failed = delivery.isEvent);
  const finalize = (): void => delivery.leave(failed);
  let result: unknown;
  delivery.enter();
  try {
    result = await callHandlers();
  } catch (thrown) {
    delivery.leave(delivery.isEvent);
    throw thrown;
  }
  if (isObservable(result)) return result.pipe(tap({ error, finalize }));
  finalize();
  return result;
}

function addWatched(
  nest: Nest,
  inside: ServerInside,
  handler: Handler,
  add: (handler: Handler) => void,
): MessageServer {
  const server = servers.get(inside) ?? watchServer(nest, inside);
  let isLinked = false;
  // A proxy, because Nest sets properties on these functions and reads them back.
  const watched = new Proxy(handler, {
    apply(target, self, args: unknown[]) {
      const context = args[1] as object;
      if (isLinked || context !== Object(context)) return target.apply(self, args);
      // Now, because a guard or another handler of the event may settle the message at once.
      const delivery = deliveryFor(nest, server, args);
      delivery.isEvent = events.has(context);
      deliveries.set(context, delivery);
      if (!delivery.canComeAgain) return target.apply(self, args);
      if (target.next) delivery.holdAcks();
      return dispatch(delivery, () => target.apply(self, args));
    },
  });
  watchedHandlers.add(watched);
  add(watched);
  isLinked = [...inside.getHandlers().values()].some((first) => leadsTo(first, watched));
  return server;
}

function leadsTo({ next }: Handler, handler: Handler): boolean {
  return next !== undefined && (next === handler || leadsTo(next, handler));
}

function watchHandlers(nest: Nest, prototype: ServerInside): void {
  const { addHandler } = prototype;
  if (!addHandler) throw unsupportedNest("Nest's servers have no addHandler()");
  prototype.addHandler = function (pattern, handler, isEvent, extras) {
    const add = (given: Handler): void => addHandler.call(this, pattern, given, isEvent, extras);
    const text = patternText(pattern);
    // A subclass's method may pass the handler on to that of the base class.
    if (watchedHandlers.has(handler) || !guardedPatterns.has(text)) return add(handler);
    const server = addWatched(nest, this, handler, add);
    const error = extras?.[UNGROUPED_ERROR];
    if (error && !isInGroup(server, text)) throw error;
  };
}

async function load(): Promise<Nest> {
  const nest = await import('@nestjs/microservices');
  // The Kafka and gRPC servers may have an `addHandler` of their own.
  for (const { prototype } of [nest.Server, nest.ServerKafka, nest.ServerGrpc]) {
    const isOwn = prototype === nest.Server.prototype || Object.hasOwn(prototype, 'addHandler');
    if (isOwn) watchHandlers(nest, prototype as object as ServerInside);
  }
  return nest;
}

/** Only an app with a guarded message handler loads the package. Await it before a server starts. */
export function watchServers(patterns: readonly string[]): Promise<Nest> {
  for (const pattern of patterns) guardedPatterns.add(pattern);
  return (loading ??= load());
}

/** Has a server without a queue or a group throw the error as it takes the handler. */
export function failWithoutGroup(method: object, error: Error | undefined): void {
  const extras = Reflect.getMetadata(EXTRAS, method) as object | undefined;
  if (!extras) throw unsupportedNest('A message handler has no extras');
  Reflect.defineMetadata(EXTRAS, { ...extras, [UNGROUPED_ERROR]: error }, method);
}

/** The delivery of the message with this context. A custom server may give none. */
export function deliveryOf(context: unknown): Delivery {
  if (context !== Object(context)) return new Delivery(NO_SERVER, {});
  const delivery = deliveries.get(context as object);
  if (!delivery) throw unsupportedNest('A server took its handlers without Server.addHandler()');
  return delivery;
}
