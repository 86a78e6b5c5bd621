import type { ExecutionContext, NestInterceptor } from '@nestjs/common';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';

export const INTERCEPT_ALONE = Symbol('intercept alone');

export interface LoneInterceptor extends NestInterceptor {
  /** In place of `intercept`, on an HTTP route without other interceptors. May decline. */
  [INTERCEPT_ALONE]?(
    context: ExecutionContext,
    handle: () => Promise<unknown>,
  ): Promise<unknown> | undefined;
}

/**
 * Nest wraps a route in observables as soon as it has one interceptor, which costs about as much as
 * the claim and the save. Where ours is the only one, this gives Nest a promise, as a route without
 * any does. Should Nest stop calling the method, the route takes the longer way to the same result.
 */
export function shortenLoneChains(): void {
  const { prototype } = InterceptorsConsumer;
  const intercept = Reflect.get(prototype, 'intercept');

  prototype.intercept = function (...given) {
    const [interceptors, args, instance, callback, handle, type] = given;
    const only: LoneInterceptor | undefined =
      type === 'http' && interceptors?.length === 1 ? interceptors[0] : undefined;
    // A context is for HTTP unless it is told otherwise.
    const answer = only?.[INTERCEPT_ALONE]?.(this.createContext(args, instance, callback), handle);
    return answer ?? intercept.apply(this, given);
  };
}
