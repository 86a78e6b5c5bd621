import { CALL_METHOD, type AttemptView } from '../core/attempt.js';
import { show } from '../core/option-checks.js';
import { checkName } from '../core/steps/step-options.js';
import { standingInFor, type Method } from './guarded-handler.js';

/** Metadata on a prototype: for each method that has `@Resumable()`, the name that it was given. */
const RESUMABLE = Symbol('resumable methods');

export function resumablesOf(target: object): ReadonlyMap<string | symbol, string> {
  return Reflect.getMetadata(RESUMABLE, target) ?? new Map();
}

/**
 * Saves the method's arguments with the record, so that any replica can call it again if the client
 * never retries. One argument is the attempt, and all steps of the call are inside the method.
 */
export function Resumable(name: string): MethodDecorator {
  checkName('@Resumable()', name);
  return (prototype, key, descriptor: PropertyDescriptor) => {
    const method = descriptor?.value as Method;
    if (typeof method !== 'function' || typeof prototype === 'function') {
      throw new TypeError(`@Resumable() goes on an instance's method, and ${String(key)} is none.`);
    }
    Reflect.defineMetadata(RESUMABLE, new Map(resumablesOf(prototype)).set(key, name), prototype);

    descriptor.value = standingInFor(method, async function (this: unknown, ...given) {
      const attemptAt = given.findIndex((argument) => CALL_METHOD in Object(argument));
      if (attemptAt < 0) {
        throw new TypeError(
          `@Resumable(${show(name)}) needs the attempt as one of its arguments. In a unit test, pass fakeAttempt().`,
        );
      }
      const attempt = given[attemptAt] as AttemptView;
      const invoke = (args: unknown[]): unknown =>
        method.apply(this, args.toSpliced(attemptAt, 0, attempt));
      const repeat = (args: unknown[]): unknown => Reflect.get(Object(this), key).apply(this, args);
      const args = given.toSpliced(attemptAt, 1);
      return attempt[CALL_METHOD]({ name, args, attemptAt, invoke, repeat });
    });
  };
}
