import { checkOptions } from '../core/option-checks.js';
import { GuardedHandler, HANDLER, type Method } from './guarded-handler.js';
import { CLASS_OPTIONS, methodsOf, writes } from './handlers.js';
import { IdempotencyInterceptor } from './idempotency.interceptor.js';
import { ROUTE_CHECKS, type IdempotentOptions } from './options.js';

function guardMethod(
  prototype: object,
  name: string | symbol,
  descriptor: PropertyDescriptor,
): GuardedHandler {
  const earlier = Reflect.getOwnMetadata(HANDLER, prototype, name) as GuardedHandler | undefined;
  if (earlier) return earlier;
  const handler = new GuardedHandler(
    prototype,
    name,
    descriptor.value as Method,
    false,
    IdempotencyInterceptor,
  );
  descriptor.value = handler.wrapper;
  return handler;
}

function guardClass(target: { prototype: object }, options: IdempotentOptions): void {
  const { prototype } = target;
  const inherited = (Reflect.getMetadata(CLASS_OPTIONS, target) ?? []) as IdempotentOptions[];
  Reflect.defineMetadata(CLASS_OPTIONS, [...inherited, options], target);
  for (const [name, method] of methodsOf(prototype)) {
    const guarded =
      Reflect.hasMetadata(HANDLER, method) || Reflect.hasOwnMetadata(HANDLER, prototype, name);
    if (guarded || !writes(method)) continue;
    const handler = new GuardedHandler(prototype, name, method, true, IdempotencyInterceptor);
    handler.install(prototype, handler.wrapper);
  }
}

/**
 * Runs the handler at most once for each idempotency key, and answers retries with its first reply.
 * On a class it covers every handler but those that only read: GET, HEAD and OPTIONS routes, and
 * GraphQL queries, subscriptions and field resolvers.
 */
export function Idempotent(options: IdempotentOptions = {}): MethodDecorator & ClassDecorator {
  checkOptions('@Idempotent()', options, ROUTE_CHECKS);
  return (target: object, name?: string | symbol, descriptor?: PropertyDescriptor): void => {
    if (name === undefined) return guardClass(target as { prototype: object }, options);
    if (typeof descriptor?.value !== 'function') {
      throw new TypeError(
        `@Idempotent() goes on a method or a class, and ${String(name)} is neither.`,
      );
    }
    guardMethod(target, name, descriptor).options.push(options);
  };
}
