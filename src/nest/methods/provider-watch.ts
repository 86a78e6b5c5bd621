import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { drainBeforeDestroying } from '../drain.js';
import { DECORATED, notMadeByNest } from '../guarded-handler.js';
import { IdempotencyContext } from '../idempotency.context.js';
import { factoryEnded, staticInstancesOf, watchFactory } from '../internals/factories.js';
import { override } from '../options.js';
import { resumablesOf } from '../resumable.decorator.js';
import { Shutdown } from '../shutdown.js';
import { guardedMethodsOf } from './idempotent-method.decorator.js';
import { MethodRunner, RUNNER } from './method-runner.js';

/** The prototype, from `target` on, whose method of this name an instance gets. */
function ownerOf(target: object, name: string | symbol): object {
  return Object.hasOwn(target, name) ? target : ownerOf(Object.getPrototypeOf(target), name);
}

/**
 * Fails for a provider whose decorators would protect nothing. Ties to the app what comes from
 * `useFactory` and `useValue`, into which Nest injects no properties.
 */
@Injectable()
export class ProviderWatch {
  /** The prototypes of the classes that Nest instantiates itself. */
  private readonly listed = new Set<unknown>();

  constructor(
    @Inject(IdempotencyContext) private readonly context: IdempotencyContext,
    @Inject(MethodRunner) private readonly runner: MethodRunner,
    @Inject(Shutdown) private readonly shutdown: Shutdown,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
  ) {
    // Here and not in a hook, which may come after another module's, and in a test not at all.
    const providers = [...discovery.getControllers(), ...discovery.getProviders()];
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
    const providers = [...this.discovery.getControllers(), ...this.discovery.getProviders()];
    const singletons = providers.filter((provider) => provider.isDependencyTreeStatic());
    for (const instance of new Set(singletons.flatMap(staticInstancesOf))) {
      if (guardedMethodsOf(Object(instance)).size === 0) continue;
      this.see(instance);
      drainBeforeDestroying(instance as object, this.shutdown);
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
      const { name, title, options } = method;
      const owner = ownerOf(prototype, name);
      if (owner !== method.prototype) {
        throw new Error(
          `${owner.constructor.name}.${String(name)} would run unprotected: it overrides ${title}, which has @IdempotentMethod(). Put the decorator on it too, with a scope of its own if it calls super.`,
        );
      }
      if (resumablesOf(prototype).has(name)) {
        throw new Error(
          `${title} has both @IdempotentMethod() and @Resumable(), so the background would find it in progress. Move @Resumable() to a second method, and pass that the attempt.`,
        );
      }
      this.context.checkPolicy(title, override(this.context.policy, options));
    }
  }
}
