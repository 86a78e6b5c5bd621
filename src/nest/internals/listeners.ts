// How libraries mark the methods that they call.

const BULLMQ_PROCESSOR = 'bullmq:processor_metadata';
/** Packages that call a method themselves, so that none of Nest's route interceptors runs. */
const OTHER_DISPATCHERS = /EVENT_LISTENER|SCHEDULE|websockets:message|RABBIT_HANDLER|^bull/;

/** What becomes of an event whose listener throws. */
export type AfterError = 'lost' | 'requeued-at-once' | 'settled-by-the-app';

interface RabbitHandler {
  readonly type: string;
  readonly errorHandler?: unknown;
}

/** Nothing unless an event emitter, a schedule, an event bus, BullMQ or golevelup calls the method. */
export function listenerKindOf(prototype: object, name: string | symbol): AfterError | undefined {
  const method = Reflect.get(prototype, name) as object;
  if (name === 'handle' && Reflect.hasMetadata('__eventsHandler__', prototype.constructor)) {
    return 'lost';
  }
  if (name === 'process' && Reflect.hasMetadata(BULLMQ_PROCESSOR, prototype.constructor)) {
    return 'settled-by-the-app';
  }
  for (const key of Reflect.getMetadataKeys(method)) {
    if (/EVENT_LISTENER_METADATA|SCHEDULER_TYPE/.test(String(key))) return 'lost';
    if (!String(key).includes('RABBIT_HANDLER')) continue;
    const { type, errorHandler } = Reflect.getMetadata(key, method) as RabbitHandler;
    if (type === 'subscribe') return errorHandler ? 'settled-by-the-app' : 'requeued-at-once';
  }
  return undefined;
}

/** Whether `@OnEvent()`, `@Cron()`, `@SubscribeMessage()` or the like is on the method. */
export function hasOtherDispatcher(method: object): boolean {
  return Reflect.getMetadataKeys(method).some((key) => OTHER_DISPATCHERS.test(String(key)));
}

/** Whether `@SubscribeMessage()` is on the method. */
export function isGatewayHandler(method: object): boolean {
  return Reflect.hasMetadata('websockets:message_mapping', method);
}

/** What a golevelup handler returns to turn its message down. */
export interface Nack {
  readonly requeue: boolean;
}

export function isNack(result: unknown): result is Nack {
  const { constructor, requeue } = Object(result) as Partial<Nack>;
  return constructor?.name === 'Nack' && typeof requeue === 'boolean';
}
