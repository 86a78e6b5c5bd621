import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { show } from '../core/option-checks.js';
import type { Method } from './decorating.js';
import { IdempotencyContext } from './idempotency.context.js';
import { providersOf } from './internals/providers.js';
import { resumablesOf } from './resumable.decorator.js';
import { Shutdown } from './shutdown.js';

/** Finds the app's `@Resumable()` methods, and starts the background recovery. */
@Injectable()
export class ResumableRegistry {
  private readonly titles = new Map<string, string>();

  constructor(
    @Inject(IdempotencyContext) private readonly context: IdempotencyContext,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(Shutdown) private readonly shutdown: Shutdown,
  ) {}

  onModuleInit(): void {
    const seen = new Set<unknown>();
    for (const wrapper of providersOf(this.discovery)) {
      const instance = Object(wrapper.instance ?? wrapper.metatype?.prototype) as object;
      if (seen.has(instance) || resumablesOf(instance).size === 0) continue;
      seen.add(instance);
      if (wrapper.isTransient || !wrapper.isDependencyTreeStatic()) {
        throw new Error(
          `${instance.constructor.name} has @Resumable(), but it or one of its dependencies is request-scoped, or it is transient. The background has no request: make it a singleton, and pass what it needs as arguments.`,
        );
      }
      for (const [key, name] of resumablesOf(instance)) this.add(instance, key, name);
      this.shutdown.drainBeforeDestroying(instance);
    }
  }

  onApplicationBootstrap(): void {
    this.context.recovery.start();
  }

  private add(instance: object, key: string | symbol, name: string): void {
    const title = `${instance.constructor.name}.${String(key)}`;
    if (this.titles.has(name)) {
      throw new Error(
        `${this.titles.get(name)} and ${title} both have @Resumable(${show(name)}). Give each method its own name, and provide its class in one module only.`,
      );
    }
    this.titles.set(name, title);
    const call = (args: unknown[]): unknown =>
      (instance as Record<string | symbol, Method>)[key]!(...args);
    this.context.recovery.methods.set(name, call);
  }
}
