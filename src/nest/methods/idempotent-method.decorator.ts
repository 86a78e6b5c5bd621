import { Inject } from '@nestjs/common';
import { attemptPositionsOf, decoratedMethod, standingInFor } from '../decorating.js';
import type { GuardedMethod } from './guarded-method.js';
import { checkMethodOptions, type IdempotentMethodOptions } from './method-options.js';
import { MethodRunner, RUNNER } from './method-runner.js';

/** Metadata on a prototype: its methods under `@IdempotentMethod()`, the inherited ones too. */
const GUARDED_METHODS = Symbol('idempotent methods');

export function guardedMethodsOf(target: object): ReadonlyMap<string | symbol, GuardedMethod> {
  return Reflect.getMetadata(GUARDED_METHODS, target) ?? NONE;
}

const NONE = new Map<never, never>();

/** The wrapper always returns a promise, so the method's type must say so. */
type AsyncMethodDecorator = <Method extends (...args: never[]) => Promise<unknown>>(
  prototype: object,
  name: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

/**
 * Runs a provider's method at most once for each key, whoever calls it. It shares its records with
 * `IdempotencyService.run()`.
 */
export function IdempotentMethod(options: IdempotentMethodOptions): AsyncMethodDecorator {
  checkMethodOptions(options);
  return (prototype, name, descriptor: PropertyDescriptor) => {
    const body = decoratedMethod('@IdempotentMethod()', prototype, name, descriptor);
    const title = `${prototype.constructor.name}.${String(name)}`;
    const inherited = guardedMethodsOf(prototype);
    if (inherited.get(name)?.prototype === prototype) {
      throw new TypeError(`${title} has @IdempotentMethod() twice. Keep one.`);
    }
    const attemptPositions = attemptPositionsOf(prototype, name);
    const method: GuardedMethod = { prototype, name, title, body, options, attemptPositions };
    Reflect.defineMetadata(GUARDED_METHODS, new Map(inherited).set(name, method), prototype);
    // So every instance that Nest makes, in any scope, knows its own app before any hook runs.
    if (inherited.size === 0) Inject(MethodRunner)(prototype, RUNNER);

    // On the prototype and from the start, since libraries keep the function that they find there.
    descriptor.value = standingInFor(body, function (this: unknown, ...args) {
      const runner: unknown = Reflect.get(Object(this), RUNNER);
      if (runner instanceof MethodRunner) return runner.call(method, this as object, args);
      return Promise.reject(
        new Error(
          `${title} has @IdempotentMethod(), but was not called on a provider of an app with IdempotencyModule, so it did not run. Get the instance from Nest, in a test too, and keep its \`this\`. In a constructor or a factory it may be too early: call it from onModuleInit().`,
        ),
      );
    });
  };
}
