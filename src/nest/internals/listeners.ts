// What libraries write on a method that they call for an event, when no caller waits for an answer.

/** What becomes of an event whose listener throws. */
export type AfterError = 'lost' | 'requeued-at-once' | 'settled-by-the-app';

interface RabbitHandler {
  readonly type: string;
  readonly errorHandler?: unknown;
}

/** Nothing unless `@OnEvent()`, a schedule, `@EventsHandler()` or `@RabbitSubscribe()` calls it. */
export function listenerKindOf(instance: object, name: string | symbol): AfterError | undefined {
  const prototype = Object.getPrototypeOf(instance) as object;
  const method = Reflect.get(prototype, name) as object;
  if (name === 'handle' && Reflect.hasMetadata('__eventsHandler__', prototype.constructor)) {
    return 'lost';
  }
  for (const key of Reflect.getMetadataKeys(method)) {
    if (/EVENT_LISTENER_METADATA|SCHEDULER_TYPE/.test(String(key))) return 'lost';
    if (!String(key).includes('RABBIT_HANDLER')) continue;
    const { type, errorHandler } = Reflect.getMetadata(key, method) as RabbitHandler;
    if (type === 'subscribe') return errorHandler ? 'settled-by-the-app' : 'requeued-at-once';
  }
  return undefined;
}
