import { Inject, Injectable, type ExecutionContext } from '@nestjs/common';
import { DiscoveryService, MetadataScanner } from '@nestjs/core';
import { ATTEMPT_POSITIONS, HANDLER, type GuardedHandler, type Method } from './guarded-handler.js';
import { IdempotencyContext } from './idempotency.context.js';
import { override, type IdempotentOptions, type RouteSettings } from './options.js';
import { graphqlTransport } from './transports/graphql/graphql-transport.js';
import { httpTransport } from './transports/http/http-transport.js';
import { messageTransport } from './transports/messages/message-transport.js';
import { documentRoute } from './transports/openapi.js';
import type { Route, Transport } from './transports/transport.js';

/** Metadata on a class: the options of each `@Idempotent()` on its base classes and on itself. */
export const CLASS_OPTIONS = Symbol('idempotent class');

const TRANSPORTS: readonly Transport[] = [httpTransport, graphqlTransport, messageTransport];

function transportOf(method: Method): Transport | undefined {
  return TRANSPORTS.find((transport) => transport.serves(method));
}

/** Whether the method is a handler that `@Idempotent()` on its class covers. */
export function writes(method: Method): boolean {
  return transportOf(method)?.onlyReads(method) === false;
}

export function methodsOf(prototype: object): [string, Method][] {
  const names = new MetadataScanner().getAllMethodNames(prototype);
  return names.map((name) => [name, (prototype as Record<string, Method>)[name]!]);
}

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
    for (const { metatype } of [...discovery.getControllers(), ...discovery.getProviders()]) {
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
    if (handler) return this.add(title, prototype, handler, method);

    const declared = (key: symbol): boolean => Reflect.hasMetadata(key, prototype, name);
    const inheritsGuard =
      Reflect.hasMetadata(CLASS_OPTIONS, prototype.constructor) && writes(method);
    if (inheritsGuard || (declared(HANDLER) && transportOf(method))) {
      throw new Error(
        `${title} would run unprotected: @Idempotent() is on its base class, or under a decorator that replaces the method. Put @Idempotent() on it, above its other decorators.`,
      );
    }
    if (declared(ATTEMPT_POSITIONS) && transportOf(method)) {
      throw new Error(`${title} takes @CurrentAttempt(), so it needs @Idempotent().`);
    }
  }

  private add(title: string, prototype: object, handler: GuardedHandler, method: Method): void {
    const transport = transportOf(method);
    if (!transport) {
      throw new Error(
        `${title} has @Idempotent() but handles no route, mutation or message. In other code, call IdempotencyService.run().`,
      );
    }
    if (TRANSPORTS.some((other) => other !== transport && other.serves(method))) {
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
    const definition = { title, handler, method, settings, engine };
    const route = transport.prepare(definition);
    if (transport === httpTransport) documentRoute(definition);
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
