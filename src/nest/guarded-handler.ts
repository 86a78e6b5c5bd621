import type { NestInterceptor, Type } from '@nestjs/common';
import { INTERCEPTORS_METADATA, ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import type { Work } from './execution.js';
import type { IdempotentOptions } from './options.js';

export type Method = (...args: unknown[]) => unknown;

/** Metadata: the `GuardedHandler`, on the method's name and on the function that wraps it. */
export const HANDLER = Symbol('idempotent handler');
/** Metadata: the positions of a method's `@CurrentAttempt()` parameters. */
export const ATTEMPT_POSITIONS = Symbol('attempt parameters');
/** Where the interceptor leaves its `Gate` on the carrier. */
export const GATE = Symbol('idempotency gate');

/** Lets the interceptor know when the handler starts and settles, and keep it from starting. */
export interface Gate {
  enter(work: Work): unknown;
}

/** An object that belongs to one call, and that both the interceptor and the handler can get. */
export interface Carrier {
  [GATE]?: Gate;
}

/** Nest's record of a method's parameters, keyed by `type:position`. */
export type ParameterMetadata = Record<string, { index: number; pipes?: unknown[] }>;

/** A method under `@Idempotent()`. */
export class GuardedHandler {
  /** Stands in for the method. Called directly, as in a unit test, it only passes the call on. */
  readonly wrapper: Method;
  /** Those of each `@Idempotent()` on the method itself. A later one overrides an earlier one. */
  readonly options: IdempotentOptions[] = [];
  private readonly wrappers = new WeakSet<Method>();
  private carrierPosition: number | undefined;

  constructor(
    readonly prototype: object,
    readonly name: string | symbol,
    private readonly method: Method,
    /** Set when only the class is decorated. */
    readonly skipsReads: boolean,
    readonly interceptor: Type<NestInterceptor>,
  ) {
    this.wrapper = this.wrap(method);
    // For a class it goes first in the method's list, where an interceptor of the class would be.
    const others = (Reflect.getMetadata(INTERCEPTORS_METADATA, method) ?? []) as unknown[];
    const interceptors = skipsReads ? [interceptor, ...others] : [...others, interceptor];
    Reflect.defineMetadata(INTERCEPTORS_METADATA, interceptors, this.wrapper);
    Reflect.defineMetadata(HANDLER, this, this.wrapper);
    Reflect.defineMetadata(HANDLER, this, prototype, name);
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

  get parameters(): ParameterMetadata {
    const { constructor } = this.prototype;
    return (Reflect.getMetadata(ROUTE_ARGS_METADATA, constructor, this.name) ??
      {}) as ParameterMetadata;
  }

  set parameters(parameters: Record<string, object>) {
    Reflect.defineMetadata(ROUTE_ARGS_METADATA, parameters, this.prototype.constructor, this.name);
  }

  /** Has Nest pass the carrier, a parameter of the given type, after all of the method's own. */
  addCarrier(parameterType: number | string, source: object = { pipes: [] }): void {
    if (this.carrierPosition !== undefined) return;
    const { parameters } = this;
    const index = Math.max(
      this.method.length,
      this.metadata<unknown[]>('design:paramtypes')?.length ?? 0,
      ...Object.values(parameters).map((parameter) => parameter.index + 1),
      ...(this.metadata<number[]>(ATTEMPT_POSITIONS) ?? []).map((position) => position + 1),
    );
    this.parameters = { ...parameters, [`${parameterType}:${index}`]: { ...source, index } };
    this.carrierPosition = index;
  }

  private wrap(method: Method): Method {
    const attemptPositions = this.metadata<number[]>(ATTEMPT_POSITIONS) ?? [];
    const gateIn = (args: unknown[]): Gate | undefined =>
      (args[this.carrierPosition ?? args.length] as Carrier | undefined)?.[GATE];

    const wrapper = function (this: unknown, ...args: unknown[]): unknown {
      const gate = gateIn(args);
      if (!gate) return method.apply(this, args);
      args.pop();
      return gate.enter((attempt) => {
        for (const position of attemptPositions) args[position] = attempt;
        return method.apply(this, args);
      });
    };
    Object.defineProperties(wrapper, {
      name: { value: method.name },
      length: { value: method.length },
    });
    for (const key of Reflect.getOwnMetadataKeys(method)) {
      Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
    }
    this.wrappers.add(wrapper);
    return wrapper;
  }

  private metadata<Value>(key: unknown): Value | undefined {
    return Reflect.getMetadata(key, this.prototype, this.name) as Value | undefined;
  }
}
