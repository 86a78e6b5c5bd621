import { checkOptions } from '../core/option-checks.js';
import { GuardedHandler, HANDLER, type Method } from './guarded-handler.js';
import { IdempotencyInterceptor } from './idempotency.interceptor.js';
import { GUARDED_CLASS, methodsOf, writes } from './idempotent-routes.js';
import { ROUTE_CHECKS, type IdempotentOptions } from './options.js';

function withDefaults(options: IdempotentOptions, defaults: IdempotentOptions): IdempotentOptions {
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  return { ...defaults, ...Object.fromEntries(given) };
}

function guardMethod(
  prototype: object,
  name: string | symbol,
  descriptor: PropertyDescriptor,
  options: IdempotentOptions,
): void {
  const handler = Reflect.getOwnMetadata(HANDLER, prototype, name) as GuardedHandler | undefined;
  if (handler) {
    handler.options = withDefaults(handler.options, options);
    return;
  }
  const method = descriptor.value as Method;
  descriptor.value = new GuardedHandler(
    prototype,
    name,
    method,
    options,
    false,
    IdempotencyInterceptor,
  ).wrapper;
}

function guardClass(target: { prototype: object }, options: IdempotentOptions): void {
  const { prototype } = target;
  Reflect.defineMetadata(GUARDED_CLASS, true, target);
  for (const [name, method] of methodsOf(prototype)) {
    if (Reflect.hasOwnMetadata(HANDLER, prototype, name)) {
      guardMethod(prototype, name, { value: method }, options);
    } else if (!Reflect.hasMetadata(HANDLER, method) && writes(method)) {
      const { wrapper } = new GuardedHandler(
        prototype,
        name,
        method,
        options,
        true,
        IdempotencyInterceptor,
      );
      Object.defineProperty(prototype, name, {
        value: wrapper,
        writable: true,
        configurable: true,
      });
    }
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
    guardMethod(target, name, descriptor, options);
  };
}
