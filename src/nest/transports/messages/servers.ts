import type * as Microservices from '@nestjs/microservices';
import { patternText } from './message-context.js';
import { watchChannel, type Channel } from './rabbit-acks.js';

/** What is read of a Nest server, whose options no message's context shows. */
interface ServerInside {
  readonly noAck?: boolean;
  readonly options?: { readonly serializer?: unknown };
  addHandler(this: ServerInside, pattern: unknown, ...rest: unknown[]): unknown;
  setupChannel(this: ServerInside, channel: Channel, ...rest: unknown[]): unknown;
}

export interface Servers {
  readonly nest: typeof Microservices;
  /** The patterns of the servers that have a `serializer` option. */
  readonly serialized: ReadonlySet<string>;
}

let loading: Promise<Servers> | undefined;

async function load(): Promise<Servers> {
  const nest = await import('@nestjs/microservices');
  const serialized = new Set<string>();

  const server = nest.Server.prototype as unknown as ServerInside;
  const addHandler = Reflect.get(server, 'addHandler');
  server.addHandler = function (pattern, ...rest) {
    if (this.options?.serializer) serialized.add(patternText(pattern));
    return addHandler.call(this, pattern, ...rest);
  };

  const rabbit = nest.ServerRMQ.prototype as unknown as ServerInside;
  const setupChannel = Reflect.get(rabbit, 'setupChannel');
  rabbit.setupChannel = function (channel, ...rest) {
    if (!this.noAck) watchChannel(channel);
    return setupChannel.call(this, channel, ...rest);
  };
  return { nest, serialized };
}

/** Only an app with a guarded message handler loads the package. Await it before a server starts. */
export function loadServers(): Promise<Servers> {
  return (loading ??= load());
}
