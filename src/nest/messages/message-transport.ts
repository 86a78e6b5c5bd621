import { messageHandlerOf } from '../internals/metadata.js';
import { failWithoutGroup, watchServers } from '../internals/servers.js';
import type { RouteDefinition, Transport } from '../transport.js';
import { unpipedArgument } from '../value-exchange.js';
import { isInGroup } from './brokers.js';
import { EventCall } from './event-call.js';
import { patternText } from './message-context.js';
import { MessageExchange, type MessageRoute } from './message-exchange.js';
import { Requests } from './requests.js';

interface GrpcPattern {
  readonly service: string;
  readonly rpc: string;
  readonly streaming: string;
}

function isGrpcPattern(pattern: unknown): pattern is GrpcPattern {
  return 'rpc' in Object(pattern) && 'streaming' in Object(pattern);
}

/** What is wrong with an event handler if its server turns out to have no queue or group. */
function unnamedConsumer({ title, settings }: RouteDefinition): Error | undefined {
  if (settings.consumer !== undefined || settings.scope) return undefined;
  return new Error(
    `${title} handles an event and has no consumer, scope, queue or group, so another service on the same backend could take its events for duplicates. Add consumer: 'billing', with the name of your service, to IdempotencyModule or to @Idempotent(). If the handler is in production already and no other service shares its records, add consumer: '' instead, which keeps them.`,
  );
}

export const messageTransport: Transport = {
  roleOf: (method) => messageHandlerOf(method) && 'writes',

  async prepare(definition) {
    const { title, handler, method, settings } = definition;
    const { patterns: declared, isEvent } = messageHandlerOf(method)!;
    const grpc = declared.find(isGrpcPattern);
    if (grpc && grpc.streaming !== 'no_stream') {
      throw new Error(
        `${title} takes a gRPC stream, which @Idempotent() does not guard. Pass each of its messages to a method with @IdempotentMethod(), or to IdempotencyService.run().`,
      );
    }
    const nest = await watchServers(declared.map(patternText));
    const unnamed = isEvent ? unnamedConsumer(definition) : undefined;
    if (isEvent) failWithoutGroup(method, unnamed);
    const defaults = grpc ? [nest.Payload(), nest.Ctx(), unpipedArgument(2)] : [nest.Payload()];
    handler.addCarrier(unpipedArgument(-1), defaults);

    // Stored format: both of these go into a record's id.
    const patterns = grpc ? [`${grpc.service}/${grpc.rpc}`] : declared.map(patternText);
    const operationOf = (pattern: string, ofEvent: boolean): string =>
      ofEvent && settings.consumer ? `${pattern} @${settings.consumer}` : pattern;
    const requests = new Requests();
    const route: MessageRoute = {
      ...definition,
      nest,
      patterns,
      operationOf,
      isGrpc: grpc !== undefined,
      exclusiveTo: patterns.map((pattern) => operationOf(pattern, isEvent)),
      keyField: "the message's idempotencyKey field",
      oneWay: isEvent,
      open: (context) => new MessageExchange(route, context),
      intercept(exchange: MessageExchange, next) {
        if (!exchange.isEvent) return requests.intercept(exchange, next);
        // A custom server may have kept the start-up from finding this.
        if (unnamed && !patterns.every((each) => isInGroup(exchange.delivery.server, each))) {
          throw unnamed;
        }
        return new EventCall(exchange).intercept(next);
      },
    };
    return route;
  },
};
