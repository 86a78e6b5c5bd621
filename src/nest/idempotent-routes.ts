import { Inject, Injectable, type ExecutionContext } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { ATTEMPT_POSITIONS, HANDLER, type GuardedHandler, type Method } from './guarded-handler.js';
import { CLASS_OPTIONS, methodsOf, transportsOf, writes } from './handlers.js';
import { IdempotencyContext } from './idempotency.context.js';
import { override, type IdempotentOptions, type RouteSettings } from './options.js';
import type { Route } from './transports/transport.js';

/**
 * Finds the app's guarded handlers and fails the start-up for any that would run unprotected. It
 * works in its constructor, because Nest has read the handlers by the time of `onModuleInit`.
 */
@Injectable()
export class IdempotentRoutes {
  /** By handler and then by class, since subclasses share a handler but not their options. */
  private readonly routes = new Map<GuardedHandler, Map<object, Route>>();
  private readonly handlers = new WeakMap<object, GuardedHandler>();
  private readonly titlesByPattern = new Map<string, string>();

  constructor(
    @Inject(IdempotencyContext) readonly context: IdempotencyContext,
    @Inject(DiscoveryService) discovery: DiscoveryService,
  ) {
    const providers = discovery.getProviders();
    if (providers.filter(({ token }) => token === IdempotencyContext).length > 1) {
      throw new Error(
        'IdempotencyModule is imported more than once, so routes and services could use different backends. It is global: keep one forRoot(), and give a route its own ttlMs in @Idempotent().',
      );
    }
    for (const { metatype } of [...discovery.getControllers(), ...providers]) {
      const prototype = metatype?.prototype as object | undefined;
      if (!prototype) continue;
      for (const [name, method] of methodsOf(prototype)) this.examine(prototype, name, method);
    }
  }

  /** Resolves once every route can take calls. */
  async ready(): Promise<void> {
    for (const byClass of this.routes.values()) {
      for (const route of byClass.values()) await route.ready;
    }
  }

  of(context: ExecutionContext): Route {
    const method = context.getHandler();
    let handler = this.handlers.get(method);
    if (!handler)
      this.handlers.set(method, (handler = Reflect.getMetadata(HANDLER, method) as GuardedHandler));
    const route = this.routes.get(handler)?.get(context.getClass().prototype as object);
    if (!route) {
      throw new Error(
        `IdempotencyInterceptor does not work alone. Put @Idempotent() on ${context.getClass().name}.${method.name} or its class instead.`,
      );
    }
    return route;
  }

  private examine(prototype: object, name: string, method: Method): void {
    const title = `${prototype.constructor.name}.${name}`;
    const handler = Reflect.getMetadata(HANDLER, method) as GuardedHandler | undefined;
    if (handler) return this.add(title, prototype, handler, handler.install(prototype, method));

    const declared = (key: symbol): boolean => Reflect.hasMetadata(key, prototype, name);
    const isHandler = (): boolean => transportsOf(method).length > 0;
    const inheritsGuard =
      Reflect.hasMetadata(CLASS_OPTIONS, prototype.constructor) && writes(method);
    if (inheritsGuard || (declared(HANDLER) && isHandler())) {
      throw new Error(
        `${title} would run unprotected: @Idempotent() is on its base class, or under a decorator that replaces the method. Put @Idempotent() on it, above its other decorators.`,
      );
    }
    if (declared(ATTEMPT_POSITIONS) && isHandler()) {
      throw new Error(`${title} takes @CurrentAttempt(), so it needs @Idempotent().`);
    }
  }

  private add(title: string, prototype: object, handler: GuardedHandler, method: Method): void {
    const [transport, another] = transportsOf(method);
    if (!transport) {
      throw new Error(
        `${title} has @Idempotent() but handles no route, mutation or message. In other code, call IdempotencyService.run().`,
      );
    }
    if (another) {
      throw new Error(
        `${title} has @Idempotent() and serves more than one of HTTP, GraphQL and messages. Give each a method of its own.`,
      );
    }
    const { engine, routeSettings } = this.context;
    const ofClass = (Reflect.getMetadata(CLASS_OPTIONS, prototype.constructor) ??
      []) as IdempotentOptions[];
    const settings = [...ofClass, ...handler.options].reduce<RouteSettings>(
      override,
      routeSettings,
    );
    if (settings.transaction) this.context.checkTransactions(title);
    const route = transport.prepare({ title, handler, method, settings, engine });
    for (const pattern of route.exclusiveTo ?? []) this.reserve(pattern, title);
    this.routes.set(
      handler,
      (this.routes.get(handler) ?? new Map<object, Route>()).set(prototype, route),
    );
  }

  /** Two scope functions may well return the same, so a scope would not make this safe. */
  private reserve(pattern: string, title: string): void {
    const other = this.titlesByPattern.get(pattern) ?? title;
    if (other !== title) {
      throw new Error(
        `${other} and ${title} both have @Idempotent() and the pattern ${pattern}, so one would pass for a duplicate of the other. Keep the decorator on one. In the other, call IdempotencyService.run() with a scope of its own.`,
      );
    }
    this.titlesByPattern.set(pattern, title);
  }
}
