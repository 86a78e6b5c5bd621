import { Inject, Injectable } from '@nestjs/common';
import type { ExecutionContext, OnApplicationShutdown } from '@nestjs/common';
import { ApplicationConfig, DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import { ATTEMPT_POSITIONS, type Method } from './decorating.js';
import { classOptionsOf, DECORATED, HANDLER } from './guarded-handler.js';
import { GuardedHandler, handlerOn, methodsOf } from './guarded-handler.js';
import { graphqlTransport } from './graphql/graphql-transport.js';
import { httpTransport } from './http/http-transport.js';
import { IdempotencyContext } from './idempotency.context.js';
import { hasOtherDispatcher } from './internals/listeners.js';
import { resolverRoleOf } from './internals/metadata.js';
import { HeldEvents } from './messages/held-events.js';
import { messageTransport } from './messages/message-transport.js';
import { override, type RouteSettings } from './options.js';
import type { Route, Transport } from './transport.js';

const USE_THE_SERVICE = 'In other code, use @IdempotentMethod() or IdempotencyService.run().';

function transportsOf(method: Method): Transport[] {
  return [httpTransport, graphqlTransport, messageTransport].filter((each) => each.roleOf(method));
}

/** Finds the app's guarded handlers, and fails the start-up for any that would run unprotected. */
@Injectable()
export class RouteRegistry implements OnApplicationShutdown {
  /** By class and then by handler, since subclasses share a handler but not their options. */
  private readonly routes = new Map<object, Map<GuardedHandler, Route>>();
  private readonly titlesByPattern = new Map<string, string>();

  constructor(
    @Inject(IdempotencyContext) readonly context: IdempotencyContext,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {}

  /** Must come before Nest reads the handlers, which is before any lifecycle hook. */
  async discover(): Promise<void> {
    const controllers = this.discovery.getControllers();
    const providers = this.discovery.getProviders();
    if (providers.filter(({ token }) => token === IdempotencyContext).length > 1) {
      throw new Error(
        'IdempotencyModule is imported more than once, so routes and services could use different backends. It is global: keep one forRoot(), and give a route its own ttlMs in @Idempotent().',
      );
    }
    for (const wrapper of [...controllers, ...providers]) {
      const prototype = wrapper.metatype?.prototype as object | undefined;
      if (!prototype || this.routes.has(prototype)) continue;
      this.routes.set(prototype, new Map());
      const methods = methodsOf(prototype);
      for (const [name, method] of methods) await this.examine(prototype, name, method);

      // Of a provider's methods, Nest calls only those of a GraphQL resolver.
      if (controllers.includes(wrapper) || methods.some(([, it]) => resolverRoleOf(it))) continue;
      if (Reflect.hasMetadata(DECORATED, prototype)) {
        throw new Error(
          `${prototype.constructor.name} has @Idempotent() but is neither a controller nor a resolver. ${USE_THE_SERVICE}`,
        );
      }
    }
  }

  onApplicationShutdown(): Promise<void> {
    return HeldEvents.of(this.context.runtime).close();
  }

  of(context: ExecutionContext): Route {
    const prototype = context.getClass().prototype as object;
    const route = this.routes.get(prototype)?.get(handlerOn(context.getHandler())!);
    if (route) return route;
    throw new Error(
      `${context.getClass().name} has @Idempotent() but was not there at start-up. Load its module eagerly.`,
    );
  }

  private async examine(prototype: object, name: string, method: Method): Promise<void> {
    const title = `${prototype.constructor.name}.${name}`;
    const handler = handlerOn(method);
    if (handler) return this.add(prototype, handler, method);

    const declared = Reflect.getMetadata(HANDLER, prototype, name) as GuardedHandler | undefined;
    const [transport] = transportsOf(method);
    if (!transport) return;
    if (declared && !declared.skipsReads) {
      throw new Error(
        `${title} would run unprotected: @Idempotent() is on the method that it overrides, or under a decorator that replaces the method. Put @Idempotent() on it, above its other decorators.`,
      );
    }
    if (classOptionsOf(prototype.constructor).length > 0 && transport.roleOf(method) === 'writes') {
      const covered = new GuardedHandler(prototype, name, method);
      return this.add(prototype, covered, covered.wrapper);
    }
    if (Reflect.hasMetadata(ATTEMPT_POSITIONS, prototype, name)) {
      throw new Error(`${title} takes @CurrentAttempt(), so it needs @Idempotent().`);
    }
  }

  private async add(prototype: object, handler: GuardedHandler, found: Method): Promise<void> {
    const title = `${prototype.constructor.name}.${String(handler.name)}`;
    const method = handler.install(prototype, found);
    const [transport, another] = transportsOf(method);
    if (!transport) {
      throw new Error(
        `${title} has @Idempotent() but handles no route, mutation or message. ${USE_THE_SERVICE}`,
      );
    }
    if (another || hasOtherDispatcher(method)) {
      throw new Error(
        `${title} has @Idempotent() and serves more than one of HTTP, GraphQL, messages and listeners such as @OnEvent(). Give each a method of its own. ${USE_THE_SERVICE}`,
      );
    }
    const { config, adapterHost, context } = this;
    const { runtime, routeSettings } = context;
    const options = [...classOptionsOf(prototype.constructor), ...handler.options];
    const settings = options.reduce<RouteSettings>(override, { ...routeSettings, origin: title });
    if (settings.steps) context.recovery.addRoute(title, settings.allowRetry);
    context.checkPolicy(title, settings);
    const definition = { title, prototype, handler, method, settings, runtime };
    const route = await transport.prepare({ ...definition, config, adapterHost });
    for (const pattern of route.exclusiveTo ?? []) this.reserve(pattern, title);
    this.routes.get(prototype)!.set(handler, route);
  }

  /** Two scope functions may well return the same, so a scope would not make this safe. */
  private reserve(pattern: string, title: string): void {
    const other = this.titlesByPattern.get(pattern) ?? title;
    if (other !== title) {
      throw new Error(
        `${other} and ${title} both have @Idempotent() and the pattern ${pattern}, so one would pass for a duplicate of the other. Give each event handler a consumer option of its own, such as 'billing' and 'mail'.`,
      );
    }
    this.titlesByPattern.set(pattern, title);
  }
}
