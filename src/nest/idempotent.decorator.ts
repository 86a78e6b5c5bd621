import { UseInterceptors } from '@nestjs/common';
import { checkOptions } from '../core/option-checks.js';
import type { Method } from './decorating.js';
import { CLASS_OPTIONS, classOptionsOf, DECORATED, HANDLER } from './guarded-handler.js';
import { GuardedHandler } from './guarded-handler.js';
import { IdempotencyInterceptor } from './idempotency.interceptor.js';
import { ROUTE_CHECKS, type IdempotentOptions } from './options.js';

/** Only marks the class. Its handlers are wrapped at start-up, when its subclasses are known. */
function guardClass(target: Function, options: IdempotentOptions): void {
  Reflect.defineMetadata(CLASS_OPTIONS, [...classOptionsOf(target), options], target);
  Reflect.defineMetadata(DECORATED, true, target.prototype as object);
  UseInterceptors(IdempotencyInterceptor)(target);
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
    if (typeof descriptor?.value !== 'function' || typeof target === 'function') {
      throw new TypeError(
        `@Idempotent() goes on an instance's method or a class, and ${String(name)} is neither.`,
      );
    }
    let handler = Reflect.getOwnMetadata(HANDLER, target, name) as GuardedHandler | undefined;
    if (!handler) {
      handler = new GuardedHandler(target, name, descriptor.value as Method);
      descriptor.value = handler.wrapper;
      UseInterceptors(IdempotencyInterceptor)(target, name, descriptor);
    }
    handler.options.push(options);
  };
}
