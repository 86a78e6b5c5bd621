import type { CallHandler, ExecutionContext } from '@nestjs/common';
import { CUSTOM_ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { Observable, type Subscriber } from 'rxjs';
import type { Outcome } from '../../../core/engine.js';
import type { Encoded } from '../../../core/format/result.js';
import { exceptionFor, IdempotencyException } from '../../exceptions.js';
import { GATE } from '../../guarded-handler.js';
import { Admission } from '../admission.js';
import type { Route, RouteDefinition } from '../transport.js';
import type { Dialect, Incoming } from './dialect.js';
import { enhanceFromOutside, UNPIPED } from './enhancers.js';
import { FilteredError, ValueCall } from './value-call.js';

const NOTHING: Encoded = { kind: 'value', text: 'null' };

const calls = new WeakMap<object, ValueCall>();

function callOf(context: ExecutionContext): ValueCall | undefined {
  return calls.get(context.getArgs().at(-1) as object);
}

/** A parameter that Nest fills from the call's context, and that no pipe sees. */
export function unpiped(take: (context: ExecutionContext) => unknown): object {
  const factory = (_: unknown, context: ExecutionContext): unknown => take(context);
  return { data: UNPIPED, factory, pipes: [] };
}

export const UNPIPED_TYPE = `idempotency${CUSTOM_ROUTE_ARGS_METADATA}`;

/** Separates the `idempotencyKey` field, so that a retry may send its key in the header instead. */
function splitKey(payload: unknown): [key: unknown, rest: unknown] {
  if (!Object.hasOwn(Object(payload) as object, 'idempotencyKey')) return [undefined, payload];
  const { idempotencyKey, ...rest } = payload as Record<string, unknown>;
  return [idempotencyKey, rest];
}

/**
 * A GraphQL field or a message from top to bottom: identify it, claim its key, then run, replay or
 * refuse. As on HTTP, this happens inside the global interceptors, which may be what sets the user.
 */
export class ValueRoute implements Route {
  private readonly admission: Admission;

  constructor(
    private readonly definition: RouteDefinition,
    private readonly dialect: Dialect,
    readonly ready: Promise<unknown>,
    readonly exclusiveTo: readonly string[] = [],
  ) {
    const { handler, method } = definition;
    this.admission = new Admission(definition, dialect.keyField);
    if (Object.keys(handler.parameters).length === 0)
      handler.parameters = dialect.defaultParameters;
    handler.addCarrier(UNPIPED_TYPE, unpiped(callOf));
    enhanceFromOutside(method, {
      interceptor: (appFilters) => ({
        intercept(context, next) {
          const args = context.getArgs();
          dialect.markCall?.(args);
          const call = new ValueCall(dialect, context, appFilters);
          calls.set(args.at(-1) as object, call);
          return new Observable((subscriber) => call.watch(next.handle(), subscriber));
        },
      }),
      filter: {
        exceptionMetatypes: [FilteredError],
        func: ({ error }: FilteredError) => dialect.fail(error),
      },
    });
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const call = callOf(context);
    if (!call) {
      throw new Error(
        `${this.definition.title} was not started, because @Idempotent() cannot see its result. Check that only one copy of @nestjs/core is installed, and that its version is supported.`,
      );
    }
    if (call[GATE]) return new Observable((subscriber) => call.follow(next, subscriber));
    return this.admission.observe(
      (subscriber) => this.serve(call, context, next, subscriber),
      (error) => {
        call.claiming = false;
        return error instanceof IdempotencyException ? call.refuse(error) : error;
      },
    );
  }

  private async serve(
    call: ValueCall,
    context: ExecutionContext,
    next: CallHandler,
    subscriber: Subscriber<unknown>,
  ): Promise<void> {
    call.claiming = true;
    const outcome = await this.claim(context, this.dialect.read(context));
    if (subscriber.closed || call.ended) {
      // A timeout answered while the claim was under way.
      if (outcome?.kind === 'run') await outcome.ownership.release();
      return;
    }
    call.claiming = false;

    if (!outcome || outcome.kind === 'run') {
      if (outcome) call.run(outcome.ownership);
      else call.runUnprotected();
      call.follow(next, subscriber);
    } else if (outcome.kind === 'replay' || (outcome.kind === 'not-kept' && this.dialect.oneWay)) {
      call.replay(outcome.kind === 'replay' ? (outcome.result as Encoded) : NOTHING);
      // A placeholder for the outer interceptors. What they make of it is dropped.
      subscriber.next(undefined);
      subscriber.complete();
    } else throw exceptionFor(outcome);
  }

  /** Without an outcome, the call runs unprotected. */
  private claim(context: ExecutionContext, incoming: Incoming): Promise<Outcome> | undefined {
    const { settings } = this.definition;
    const { operation, route, caller, address, payload } = incoming;
    const [field, rest] = splitKey(payload);
    const key = this.admission.keyOf(context, caller, field);
    if (key === undefined && !settings.transaction) return undefined;

    const content = (): unknown[] => [settings.key ? payload : rest];
    const { kind } = this.dialect;
    const arrival = { kind, operation, route, caller, address: [address], content };
    return this.admission.claim(context, arrival, key);
  }
}
