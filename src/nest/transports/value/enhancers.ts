import type { ArgumentsHost, NestInterceptor, PipeTransform, Type } from '@nestjs/common';
import {
  EXCEPTION_FILTERS_METADATA,
  INTERCEPTORS_METADATA,
  PIPES_METADATA,
} from '@nestjs/common/constants.js';
import { ContextCreator } from '@nestjs/core/helpers/context-creator.js';
import type { Method } from '../../guarded-handler.js';

/** The `data` of a parameter that no pipe may see. */
export const UNPIPED = Symbol('unpiped parameter');

/** An exception filter as Nest holds it. Of those that match an error, the last one gets it. */
export interface Filter {
  readonly exceptionMetatypes: readonly Type[];
  readonly func: (error: never, host: ArgumentsHost) => unknown;
}

export interface OuterEnhancers {
  /** Goes before the global interceptors. */
  interceptor(appFilters: readonly Filter[]): NestInterceptor;
  /** Takes precedence over the app's filters. */
  readonly filter: Filter;
}

type ListEnhancers = (instance: object, method: Method, key: string, ...rest: never[]) => unknown[];

const enhanced = new WeakMap<Method, OuterEnhancers>();
let installed = false;

function sparingUnpiped(pipe: PipeTransform): PipeTransform {
  const transform: PipeTransform['transform'] = (value, metadata) =>
    (metadata.data as unknown) === UNPIPED ? value : pipe.transform(value, metadata);
  return Object.create(pipe, { transform: { value: transform } }) as PipeTransform;
}

/**
 * Nest has no public way to put an interceptor outside the global ones for a single handler, and
 * a global one would slow every handler down. So this extends the one method with which Nest lists
 * a handler's enhancers. Should a release stop calling it, guarded calls fail before they run.
 */
function install(): void {
  const creator = ContextCreator.prototype as unknown as { createContext: ListEnhancers };
  const { createContext } = creator;
  // Nest lists a handler's filters, and then its interceptors, in one synchronous step.
  let appFilters: Filter[] = [];

  creator.createContext = function (instance, method, key, ...rest) {
    const list = createContext.call(this, instance, method, key, ...rest);
    const outer = enhanced.get(method);
    if (!outer) return list;
    switch (key) {
      case EXCEPTION_FILTERS_METADATA:
        appFilters = list as Filter[];
        return [...list, outer.filter];
      case INTERCEPTORS_METADATA:
        return [outer.interceptor(appFilters.splice(0)), ...list];
      case PIPES_METADATA:
        return (list as PipeTransform[]).map(sparingUnpiped);
      default:
        return list;
    }
  };
  installed = true;
}

/** Call before Nest reads the handler's metadata. */
export function enhanceFromOutside(method: Method, enhancers: OuterEnhancers): void {
  if (!installed) install();
  enhanced.set(method, enhancers);
}
