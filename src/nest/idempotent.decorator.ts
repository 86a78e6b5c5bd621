import { UseInterceptors } from '@nestjs/common';
import { checkOptions } from '../core/option-checks.js';
import { CLASS_OPTIONS, DECORATED, GuardedHandler, HANDLER } from './guarded-handler.js';
import type { Method } from './guarded-handler.js';
import { IdempotencyInterceptor } from './idempotency.interceptor.js';
import { ROUTE_CHECKS, type IdempotentOptions } from './options.js';

/** Its handlers are found at start-up, when those of its subclasses are known too. */
function guardClass(target: Function, options: IdempotentOptions): void {
  const inherited = (Reflect.getMetadata(CLASS_OPTIONS, target) ?? []) as IdempotentOptions[];
  Reflect.defineMetadata(CLASS_OPTIONS, [...inherited, options], target);
  Reflect.defineMetadata(DECORATED, true, target.prototype as object);
  UseInterceptors(IdempotencyInterceptor)(target);
}

function guardMethod(
  prototype: object,
  name: string | symbol,
  descriptor: PropertyDescriptor,
): GuardedHandler {
  const earlier = Reflect.getOwnMetadata(HANDLER, prototype, name) as GuardedHandler | undefined;
  if (earlier) return earlier;
  const handler = new GuardedHandler(prototype, name, descriptor.value as Method);
  descriptor.value = handler.wrapper;
  UseInterceptors(IdempotencyInterceptor)(prototype, name, descriptor);
  return handler;
}

/**
 * Runs the handler at most once for each idempotency key, and answers retries with its first reply.
 * On a class it covers every handler but those that only read: routes such as GET and QUERY, and
 * GraphQL queries, subscriptions and field resolvers.
 */
export function Idempotent(options: IdempotentOptions = {}): MethodDecorator & ClassDecorator {
  checkOptions('@Idempotent()', options, ROUTE_CHECKS);
  return (target: object, name?: string | symbol, descriptor?: PropertyDescriptor): void => {
    if (name === undefined) return guardClass(target as Function, options);
    if (typeof descriptor?.value !== 'function') {
      throw new TypeError(
        `@Idempotent() goes on a method or a class, and ${String(name)} is neither.`,
      );
    }
    guardMethod(target, name, descriptor).options.push(options);
  };
}
