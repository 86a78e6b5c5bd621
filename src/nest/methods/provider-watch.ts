import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { DECORATED, notMadeByNest } from '../guarded-handler.js';
import { IdempotencyContext } from '../idempotency.context.js';
import { listenerKindOf } from '../internals/listeners.js';
import {
  factoryEnded,
  providersOf,
  staticInstancesOf,
  watchFactory,
} from '../internals/providers.js';
import { override } from '../options.js';
import { Shutdown } from '../shutdown.js';
import type { GuardedMethod } from './guarded-method.js';
import { guardedMethodsOf } from './idempotent-method.decorator.js';
import { MethodRunner, RUNNER } from './method-runner.js';
import { checkPlacement } from './placement.js';

/**
 * Fails for a provider whose decorators would protect nothing. Ties to the app what comes from
 * `useFactory` and `useValue`, into which Nest injects no properties.
 */
@Injectable()
export class ProviderWatch {
  /** The prototypes of the classes that Nest instantiates itself. */
  private readonly listed = new Set<unknown>();
  /** The prototype that listens with each method, which subclasses inherit with its scope. */
  private readonly listeners = new Map<GuardedMethod, object>();

  constructor(
    @Inject(IdempotencyContext) private readonly context: IdempotencyContext,
    @Inject(MethodRunner) private readonly runner: MethodRunner,
    @Inject(Shutdown) private readonly shutdown: Shutdown,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
  ) {
    // Here and not in a hook, which may come after another module's, and in a test not at all.
    const providers = providersOf(discovery);
    for (const { isNotMetatype, metatype } of providers) {
      const prototype = isNotMetatype ? undefined : (metatype?.prototype as object | undefined);
      if (!prototype) continue;
      this.listed.add(prototype);
      this.check(prototype);
    }
    for (const provider of providers.filter((it) => it.isNotMetatype && !it.isAlias)) {
      const seeAll = (): void => staticInstancesOf(provider).forEach(this.see);
      seeAll();
      if (!provider.isFactory) continue;
      watchFactory(provider, this.see);
      // An error comes again in onModuleInit(), where it can fail the start-up.
      factoryEnded(provider)
        .then(seeAll)
        .catch(() => undefined);
    }
  }

  onModuleInit(): void {
    const singletons = providersOf(this.discovery).filter((it) => it.isDependencyTreeStatic());
    for (const instance of new Set(singletons.flatMap(staticInstancesOf))) {
      this.see(instance);
      if (guardedMethodsOf(Object(instance)).size === 0) continue;
      this.shutdown.drainBeforeDestroying(instance as object);
    }
  }

  private readonly see = (product: unknown): void => {
    if (typeof product !== 'object' || product === null) return;
    const prototype = Object.getPrototypeOf(product) as object;
    if (Reflect.hasMetadata(DECORATED, product) && !this.listed.has(prototype)) {
      throw notMadeByNest(product);
    }
    if (guardedMethodsOf(product).size === 0) return;
    this.check(prototype);
    const { name } = product.constructor;
    const current = Reflect.get(product, RUNNER) as MethodRunner | undefined;
    if (current === this.runner) return;
    if (current && !current.isClosed) {
      throw new Error(
        `One instance of ${name} is a provider of two apps, so its @IdempotentMethod() cannot tell whose backend to use. Give each app its own, with useClass or useFactory, or close the first app.`,
      );
    }
    if (!Reflect.set(product, RUNNER, this.runner)) {
      throw new Error(`${name} has @IdempotentMethod(), so its instance must not be frozen.`);
    }
  };

  private check(prototype: object): void {
    for (const method of guardedMethodsOf(prototype).values()) {
      const { title, options } = method;
      checkPlacement(prototype, method);
      if (!options.caller && listenerKindOf(prototype, method.name))
        this.reserve(method, prototype);
      this.context.checkPolicy(title, override(this.context.policy, options));
    }
  }

  private reserve(method: GuardedMethod, prototype: object): void {
    const other = this.listeners.get(method) ?? prototype;
    if (other !== prototype) {
      throw new Error(
        `${other.constructor.name} and ${prototype.constructor.name} both listen with ${method.title}, so each would take the other's events for duplicates. Give each a method with a scope of its own, or tell them apart with the option caller.`,
      );
    }
    this.listeners.set(method, prototype);
  }
}
