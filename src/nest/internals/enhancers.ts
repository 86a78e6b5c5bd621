import type { ArgumentsHost, CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import type { PipeTransform, Type } from '@nestjs/common';
import * as keys from '@nestjs/common/constants.js';
import { ContextCreator } from '@nestjs/core/helpers/context-creator.js';
import type { Observable } from 'rxjs';
import { checkNotReplaced, GATE, handlerOn, notMadeByNest } from '../guarded-handler.js';
import { INTERCEPT_ALONE, shortenLoneChains, type LoneInterceptor } from './lone-interceptor.js';
import { interceptorsOn } from './metadata.js';

/** The `data` of a parameter that no pipe may see. */
export const UNPIPED = Symbol('unpiped parameter');
/** Where our interceptor finds its `Placement` on a call's context. */
export const PLACEMENT = Symbol('placement');
/** Where a call leaves its `Probe` on its context. */
export const PROBE = Symbol('probe');

/** Stands between one of the app's interceptors, counted from 1, and all that is inside it. */
export type Probe = (level: number, inner: Observable<unknown>) => Observable<unknown>;

export interface PlacedContext extends ExecutionContext {
  [PLACEMENT]?: Placement;
  [PROBE]?: Probe;
}

/** An exception filter as Nest holds it. Of those that match an error, the last one gets it. */
interface Filter {
  readonly exceptionMetatypes: readonly Type[];
  readonly func: (error: never, host: ArgumentsHost) => unknown;
}

/** Thrown for an error that has been through the app's filters. `fail` ends the call with it. */
export class AlreadyFiltered {
  constructor(readonly fail: () => unknown) {}
}

const SKIP_FILTERS: Filter = {
  exceptionMetatypes: [AlreadyFiltered],
  func: ({ fail }: AlreadyFiltered) => fail(),
};

/** What Nest has put around a guarded handler, for the app or, with request scope, for one call. */
export class Placement {
  /** How many of the app's interceptors are inside ours. */
  interceptors = 0;
  filters: readonly Filter[] | undefined;
  sparesPipes = false;

  constructor(readonly owner: readonly unknown[]) {}

  get isComplete(): boolean {
    return this.sparesPipes && this.filters !== undefined;
  }

  /** Upload readers first, because the claim needs the files. Then ours, and then the app's. */
  arrange(ours: LoneInterceptor, theirs: NestInterceptor[]): LoneInterceptor[] {
    const inner = theirs.filter((interceptor) => !readsUploads(interceptor));
    this.interceptors = inner.length;
    const intercept: NestInterceptor['intercept'] = (context: PlacedContext, next) => {
      context[PLACEMENT] = this;
      return ours.intercept(context, next);
    };
    const alone: LoneInterceptor[typeof INTERCEPT_ALONE] = (context: PlacedContext, handle) => {
      context[PLACEMENT] = this;
      // A test may have put another interceptor in the place of ours.
      return ours[INTERCEPT_ALONE]?.(context, handle);
    };
    const placed = { intercept, [INTERCEPT_ALONE]: alone };
    return [...theirs.filter(readsUploads), placed, ...inner.map(probed)];
  }

  /** The one of the app's exception filters that Nest would give the error to. */
  filterFor(error: unknown): ((host: ArgumentsHost) => unknown) | undefined {
    const filter = this.filters!.findLast(
      ({ exceptionMetatypes: types }) => !types.length || types.some((it) => error instanceof it),
    );
    return filter && ((host) => filter.func(error as never, host));
  }
}

interface Creator {
  createContext(instance: object, method: unknown, key: string, ...scope: unknown[]): unknown[];
  createConcreteContext(enhancers: unknown[], ...scope: unknown[]): unknown[];
}

let installed = false;
let latest: Placement | undefined;

/** Nest lists all enhancers of one handler in one synchronous step, in an order of its own. */
function placementOf(...owner: unknown[]): Placement {
  if (!latest?.owner.every((part, at) => part === owner[at])) latest = new Placement(owner);
  return latest;
}

/** A filter may give any status to the failure of a serializer, which comes after our interceptor. */
function reporting(filter: Filter): Filter {
  const func: Filter['func'] = (error, host) => {
    host.getArgByIndex(0)?.[GATE]?.noteError?.(error);
    return filter.func(error, host);
  };
  return { ...filter, func };
}

function sparingUnpiped(pipe: PipeTransform): PipeTransform {
  const transform: PipeTransform['transform'] = (value, metadata) =>
    (metadata.data as unknown) === UNPIPED ? value : pipe.transform(value, metadata);
  return Object.create(pipe, { transform: { value: transform } }) as PipeTransform;
}

/** Nest's upload interceptors for Express and for Fastify. Their classes have no names. */
function readsUploads(interceptor: object): boolean {
  return 'multer' in interceptor || ('adapterHost' in interceptor && 'storage' in interceptor);
}

/** A wrapper and not one more interceptor, each of which is costly on Nest 11. */
function probed(interceptor: NestInterceptor, index: number): NestInterceptor {
  return {
    intercept(context: PlacedContext, next: CallHandler) {
      const probe = context[PROBE];
      const handle = (): Observable<unknown> => probe!(index + 1, next.handle());
      return interceptor.intercept(context, probe ? { handle } : next);
    },
  };
}

export function unsupportedNest(what: string): Error {
  return new Error(
    `${what}, so @Idempotent() cannot protect the handler. Check that one copy of each @nestjs package is installed, in a version that nestjs-idempotency-keys supports.`,
  );
}

/**
 * Nest has no public way to put an interceptor outside the global ones for a single handler, and
 * a global one would slow every handler down. So this extends the one method with which Nest lists
 * a handler's enhancers. Should Nest stop calling it, a call finds no `Placement` and fails.
 */
export function arrangeEnhancers(Interceptor: Type<NestInterceptor>): void {
  const creator = ContextCreator.prototype as unknown as Creator;
  const createContext = Reflect.get(creator, 'createContext');
  if (typeof createContext !== 'function') throw unsupportedNest('Nest has no createContext()');
  if (installed) return;
  installed = true;
  shortenLoneChains();

  creator.createContext = function (instance, method, key, ...scope) {
    const list = createContext.call(this, instance, method, key, ...scope);
    if (typeof method !== 'function') return list;
    if (!handlerOn(method)) {
      // Errors of Fastify's serializer go to the filters of a handler of Nest's own.
      if (key === keys.EXCEPTION_FILTERS_METADATA) return (list as Filter[]).map(reporting);
      if (key !== keys.INTERCEPTORS_METADATA) return list;
      checkNotReplaced(instance, method);
      // A decorated class has ours on every method. One that is not guarded need not pay for it.
      const askedFor = interceptorsOn(method).includes(Interceptor);
      return askedFor ? list : list.filter((each) => !(each instanceof Interceptor));
    }

    const placement = placementOf(instance, method, scope[0]);
    switch (key) {
      case keys.EXCEPTION_FILTERS_METADATA:
        placement.filters = list as Filter[];
        return [...placement.filters.map(reporting), SKIP_FILTERS];
      case keys.PIPES_METADATA:
        placement.sparesPipes = true;
        return (list as PipeTransform[]).map(sparingUnpiped);
      case keys.INTERCEPTORS_METADATA: {
        // From the container, so that a test's overrideInterceptor() holds.
        const [ours] = this.createConcreteContext([Interceptor], ...scope) as NestInterceptor[];
        if (!ours) throw notMadeByNest(instance);
        const theirs = list.filter((each) => each !== ours && !(each instanceof Interceptor));
        return placement.arrange(ours, theirs as NestInterceptor[]);
      }
      default:
        return list;
    }
  };
}
