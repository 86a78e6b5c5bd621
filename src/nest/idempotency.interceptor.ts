import { Inject, Injectable } from '@nestjs/common';
import type { CallHandler, NestInterceptor, OnModuleDestroy } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { GuardedCall } from './guarded-call.js';
import { GATE, handlerOn } from './guarded-handler.js';
import { PLACEMENT, unsupportedNest, type PlacedContext } from './internals/enhancers.js';
import { INTERCEPT_ALONE } from './internals/lone-interceptor.js';
import { interceptorsOn } from './internals/metadata.js';
import { RouteRegistry } from './route-registry.js';
import { Shutdown } from './shutdown.js';

/** Applied by `@Idempotent()`. Exported so that a test can override it. */
@Injectable()
export class IdempotencyInterceptor implements NestInterceptor, OnModuleDestroy {
  constructor(
    @Inject(RouteRegistry) private readonly routes: RouteRegistry,
    @Inject(Shutdown) private readonly shutdown: Shutdown,
  ) {}

  intercept(context: PlacedContext, next: CallHandler): Observable<unknown> {
    if (!context[PLACEMENT]?.isComplete) return this.passOrFail(context, next);
    const exchange = this.routes.of(context).open(context);
    // A handler that owns the key may pass its request on to this route with next().
    if (exchange.carrier[GATE]?.passOn()) return next.handle();
    return exchange.route.intercept?.(exchange, next) ?? new GuardedCall(exchange).intercept(next);
  }

  [INTERCEPT_ALONE](
    context: PlacedContext,
    handle: () => Promise<unknown>,
  ): Promise<unknown> | undefined {
    // The shortcut would bypass the `intercept` of a subclass or a spy.
    if (this.intercept !== OWN_INTERCEPT || !context[PLACEMENT]?.isComplete) return undefined;
    const exchange = this.routes.of(context).open(context);
    if (exchange.carrier[GATE]?.passOn()) return handle();
    return new GuardedCall(exchange).interceptAlone(handle);
  }

  /** Nest destroys the controller's module before those it imports, which may close the client. */
  onModuleDestroy(): Promise<void> {
    return this.shutdown.drain();
  }

  private passOrFail(context: PlacedContext, next: CallHandler): Observable<unknown> {
    const method = context.getHandler();
    const title = `${context.getClass().name}.${method.name}`;
    if (handlerOn(method)) throw unsupportedNest(`Nest did not list the enhancers of ${title}`);
    if (!interceptorsOn(method).includes(IdempotencyInterceptor)) return next.handle();
    throw new Error(
      `IdempotencyInterceptor does not work alone. Put @Idempotent() on ${title} or its class instead.`,
    );
  }
}

const OWN_INTERCEPT = Reflect.get(IdempotencyInterceptor.prototype, 'intercept');
