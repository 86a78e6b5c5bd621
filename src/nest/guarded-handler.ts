import { MetadataScanner } from '@nestjs/core';
import type { Attempt } from '../core/attempt.js';
import { ATTEMPT_POSITIONS, standingInFor, type Method } from './decorating.js';
import { parametersOf } from './internals/metadata.js';
import type { IdempotentOptions } from './options.js';

/** Metadata: the `GuardedHandler`, on the method's name and on the function that wraps it. */
export const HANDLER = Symbol('idempotent handler');
/** Metadata on a class: the options of each `@Idempotent()` on its base classes and on itself. */
export const CLASS_OPTIONS = Symbol('idempotent class');
/** Metadata on a prototype that has `@Idempotent()` on its class or on any method. */
export const DECORATED = Symbol('idempotent prototype');
/** Where the interceptor leaves its `Gate` on the carrier. */
export const GATE = Symbol('idempotency gate');

/** Calls the method with these arguments, and with the attempt where the method asks for it. */
export type Invoke = (args: unknown[], attempt: Attempt) => unknown;

/** Lets the interceptor know when the handler starts and settles, and keep it from starting. */
export interface Gate {
  enter(args: unknown[], invoke: Invoke): unknown;
  /** An error has reached the exception filters, perhaps from the platform's serializer. */
  noteError?(error: unknown): void;
  /** The call has reached a later route. True if that route's handler runs under this call's key. */
  passOn(): boolean;
}

/** An object that belongs to one call, and that both the interceptor and the handler can get. */
export interface Carrier {
  [GATE]?: Gate | undefined;
}

export function methodsOf(prototype: object): [string, Method][] {
  const names = new MetadataScanner().getAllMethodNames(prototype);
  return names.map((name) => [name, (prototype as Record<string, Method>)[name]!]);
}

export function classOptionsOf(type: object): IdempotentOptions[] {
  return Reflect.getMetadata(CLASS_OPTIONS, type) ?? [];
}

export function handlerOn(method: object): GuardedHandler | undefined {
  return Reflect.getMetadata(HANDLER, method) as GuardedHandler | undefined;
}

/** Throws if `method` is an instance's own copy of a guarded method, which has lost its metadata. */
export function checkNotReplaced(instance: object, method: unknown): void {
  if (!Reflect.hasMetadata(DECORATED, instance)) return;
  for (const name of Object.keys(instance)) {
    if (!Reflect.hasMetadata(HANDLER, instance, name) || Reflect.get(instance, name) !== method)
      continue;
    throw new Error(
      `${instance.constructor.name}.${name} would run unprotected: the instance replaces it, as bind() in a constructor does. Remove that, since Nest calls a handler on its instance.`,
    );
  }
}

/** A method under `@Idempotent()`. */
export class GuardedHandler {
  /** Stands in for the method. Called directly, as in a unit test, it only passes the call on. */
  readonly wrapper: Method;
  /** The options of each `@Idempotent()` on the method itself. Later ones override earlier ones. */
  readonly options: IdempotentOptions[] = [];
  private readonly wrappers = new WeakSet<Method>();
  private carrierPosition: number | undefined;

  constructor(
    readonly prototype: object,
    readonly name: string | symbol,
    private readonly method: Method,
  ) {
    this.wrapper = this.wrap(method);
    Reflect.defineMetadata(HANDLER, this, this.wrapper);
    Reflect.defineMetadata(HANDLER, this, prototype, name);
    Reflect.defineMetadata(DECORATED, true, prototype);
  }

  /** Set when only the class is decorated. */
  get skipsReads(): boolean {
    return this.options.length === 0;
  }

  /**
   * Makes a wrapper the function that Nest calls, and returns it. A later decorator may have put its
   * own function there, which need not pass the carrier on: the work would then run unnoticed.
   */
  install(prototype: object, method: Method): Method {
    const value = this.wrappers.has(method) ? method : this.wrap(method);
    if ((prototype as Record<string | symbol, unknown>)[this.name] !== value) {
      Object.defineProperty(prototype, this.name, { value, writable: true, configurable: true });
    }
    return value;
  }

  /**
   * Has Nest pass the carrier after all of the method's own parameters. One that has no decorators
   * gets `defaults`, because Nest passes those only as long as it has none.
   */
  addCarrier(carrier: ParameterDecorator, defaults: ParameterDecorator[] = []): void {
    const { prototype, name } = this;
    if (this.carrierPosition !== undefined) return;
    const positions = (): number[] => parametersOf(prototype, name).map(([, index]) => index);
    if (positions().length === 0) defaults.forEach((add, index) => add(prototype, name, index));

    const taken = [...positions(), ...(this.metadata<number[]>(ATTEMPT_POSITIONS) ?? [])];
    const declared = this.metadata<unknown[]>('design:paramtypes')?.length ?? 0;
    const position = Math.max(this.method.length, declared, ...taken.map((index) => index + 1));
    carrier(prototype, name, position);
    if (!positions().includes(position)) {
      throw new Error(`This version of Nest hides the parameters of ${String(name)}.`);
    }
    this.carrierPosition = position;
  }

  private wrap(method: Method): Method {
    const attemptPositions = this.metadata<number[]>(ATTEMPT_POSITIONS) ?? [];
    const gateIn = (args: unknown[]): Gate | undefined =>
      (args[this.carrierPosition ?? args.length] as Carrier | undefined)?.[GATE];

    const wrapper = function (this: unknown, ...given: unknown[]): unknown {
      const gate = gateIn(given);
      if (!gate) return method.apply(this, given);
      given.pop();
      return gate.enter(given, (args, attempt) => {
        for (const position of attemptPositions) args[position] = attempt;
        return method.apply(this, args);
      });
    };
    this.wrappers.add(wrapper);
    return standingInFor(method, wrapper);
  }

  private metadata<Value>(key: unknown): Value | undefined {
    return Reflect.getMetadata(key, this.prototype, this.name) as Value | undefined;
  }
}

/** For a decorated class whose instance Nest did not make, and so gave no interceptors. */
export function notMadeByNest(instance: object): Error {
  return new Error(
    `${instance.constructor.name} has @Idempotent(), but comes from useFactory or useValue, for which Nest runs no interceptor. List the class itself in controllers or providers, or use @IdempotentMethod() in its place.`,
  );
}
