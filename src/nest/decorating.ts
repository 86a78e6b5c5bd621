// What @Idempotent(), @IdempotentMethod() and @Resumable() share.

export type Method = (...args: unknown[]) => unknown;

/** Metadata: the positions of a method's `@CurrentAttempt()` parameters. */
export const ATTEMPT_POSITIONS = Symbol('attempt parameters');

export function attemptPositionsOf(prototype: object, name: string | symbol): number[] {
  return Reflect.getOwnMetadata(ATTEMPT_POSITIONS, prototype, name) ?? [];
}

/** Gives the method that a decorator is on. Throws if it is on anything else. */
export function decoratedMethod(
  decorator: string,
  ...[prototype, name, descriptor]: [object, string | symbol, PropertyDescriptor | undefined]
): Method {
  if (typeof descriptor?.value === 'function' && typeof prototype !== 'function') {
    return descriptor.value as Method;
  }
  const what = name === undefined ? 'a class' : String(name);
  throw new TypeError(`${decorator} goes on an instance's method, and ${what} is none.`);
}

/** Gives the wrapper all that decorators and Nest read from the method. */
export function standingInFor(method: Method, wrapper: Method): Method {
  Object.defineProperties(wrapper, {
    name: { value: method.name },
    length: { value: method.length },
  });
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return wrapper;
}
