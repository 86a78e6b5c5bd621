import { CALL_METHOD, type AttemptView } from '../core/attempt.js';
import { showMasked } from '../core/format/hiding.js';
import { A_CLASS, type Class } from '../core/format/typed.js';
import { checkOptions, show } from '../core/option-checks.js';
import { checkName } from '../core/steps/step-options.js';
import { decoratedMethod, standingInFor } from './decorating.js';

/** Metadata on a prototype: for each method that has `@Resumable()`, the name that it was given. */
const RESUMABLE = Symbol('resumable methods');

export function resumablesOf(target: object): ReadonlyMap<string | symbol, string> {
  return Reflect.getMetadata(RESUMABLE, target) ?? new Map();
}

export interface ResumableOptions {
  /** The class to give the result back as, or each member of an array. Default: plain data. */
  type?: Class | undefined;
}

/**
 * Saves the method's arguments with the record, so that any replica can call it again if the client
 * never retries. One argument is the attempt, and all steps of the call are inside the method.
 */
export function Resumable(name: string, options: ResumableOptions = {}): MethodDecorator {
  checkName('@Resumable()', name);
  checkOptions('@Resumable()', options, { type: A_CLASS });
  const { type } = options;
  return (prototype, key, descriptor: PropertyDescriptor) => {
    const method = decoratedMethod('@Resumable()', prototype, key, descriptor);
    Reflect.defineMetadata(RESUMABLE, new Map(resumablesOf(prototype)).set(key, name), prototype);

    descriptor.value = standingInFor(method, async function (this: unknown, ...given) {
      const attemptAt = given.findIndex((argument) => CALL_METHOD in Object(argument));
      if (attemptAt < 0) {
        throw new TypeError(
          `@Resumable(${show(name)}) needs the attempt as one of its arguments. In a unit test, pass fakeAttempt().`,
        );
      }
      const attempt = given[attemptAt] as AttemptView;
      const invoke = (args: unknown[]): unknown => {
        // A DTO's transforms count as masks, and a spread of it into a row must lose no field.
        showMasked(args);
        return method.apply(this, args.toSpliced(attemptAt, 0, attempt));
      };
      const repeat = (args: unknown[]): unknown => Reflect.get(Object(this), key).apply(this, args);
      const args = given.toSpliced(attemptAt, 1);
      return attempt[CALL_METHOD]({ name, args, attemptAt, type, invoke, repeat });
    });
  };
}
