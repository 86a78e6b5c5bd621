import type * as Microservices from '@nestjs/microservices';
import { Delivery, type MessageServer } from './delivery.js';
import { GrpcDelivery, type GrpcCall, type Metadata } from './grpc.js';
import { KafkaDelivery } from './kafka.js';
import type { MessageContext } from './message-context.js';
import { RabbitDelivery, type RabbitContext } from './rabbitmq.js';

export type Nest = typeof Microservices;

/** Tells the broker by the arguments that Nest gives to a handler. */
export function deliveryFor(nest: Nest, server: MessageServer, args: unknown[]): Delivery {
  const [, given, call] = args;
  const context = given as MessageContext;
  if (server.isKafka) return new KafkaDelivery(server, context);
  if (server.acksByHand && 'getChannelRef' in context) {
    return new RabbitDelivery(server, context as MessageContext & RabbitContext);
  }
  if (call && 'getMap' in context) {
    return new GrpcDelivery(server, given as Metadata, call as GrpcCall);
  }
  const delivery = new Delivery(server, context);
  delivery.reachesEveryReplica =
    given instanceof nest.RedisContext ||
    given instanceof nest.MqttContext ||
    (given instanceof nest.NatsContext && !server.options.queue);
  return delivery;
}

/** Whether the broker shares the pattern's events out among the members of a named group. */
export function isInGroup(server: MessageServer, pattern: string): boolean {
  return server.isKafka || Boolean(server.options.queue) || pattern.startsWith('$share/');
}
