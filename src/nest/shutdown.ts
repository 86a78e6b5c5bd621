import type { Server } from 'node:http';
import { Inject, Injectable, type OnModuleDestroy } from '@nestjs/common';
import { DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import { IdempotencyContext } from './idempotency.context.js';
import { delayHook } from './internals/hooks.js';
import { providersOf, staticInstancesOf } from './internals/providers.js';
import { prepareToEndKeepAlive } from './keep-alive.js';
import { beforeUnheardSignal } from './sigterm.js';

/**
 * Keeps the process alive until no record would be left unknown, and no longer. Nest's order is
 * `onModuleDestroy`, `beforeApplicationShutdown`, closing its servers, `onApplicationShutdown`.
 */
@Injectable()
export class Shutdown {
  private endKeepAlive: (() => void) | undefined;
  private stopListening: (() => void) | undefined;

  constructor(
    @Inject(IdempotencyContext) private readonly context: IdempotencyContext,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {}

  private get server(): Server | undefined {
    return this.adapterHost.httpAdapter?.getHttpServer() as Server | undefined;
  }

  /** The other instances whose hooks Nest calls. A set, because `useExisting` lists one twice. */
  private get instances(): Set<unknown> {
    const all = providersOf(this.discovery).flatMap(staticInstancesOf);
    return new Set(all.filter((it) => it !== this));
  }

  /** Waits for the calls and recoveries that are under way. New calls are still served. */
  drain(): Promise<void> {
    this.endKeepAlive?.();
    this.endKeepAlive = undefined;
    this.context.recovery.stop();
    return this.context.runtime.unsettled.drain();
  }

  /** Nest destroys a provider's module before those that it imports, which may close its clients. */
  drainBeforeDestroying(instance: Partial<OnModuleDestroy>): void {
    instance.onModuleDestroy ??= () => undefined;
    delayHook(instance, 'onModuleDestroy', (call) => this.drain().then(call));
  }

  onApplicationBootstrap(): void {
    this.endKeepAlive = this.server && prepareToEndKeepAlive(this.server);
    const { backend, unsettled } = this.context.runtime;
    if (backend.inProcess) return;
    // Nest calls these while its servers still take requests, and apps close their clients in them.
    for (const instance of this.instances) {
      for (const hook of ['onModuleDestroy', 'beforeApplicationShutdown'] as const) {
        delayHook(instance, hook, (call) => unsettled.runWhenSettled(call));
      }
    }
    this.stopListening = beforeUnheardSignal(async () => {
      this.server?.close();
      await this.drain();
      await this.context.runtime.stop();
    });
  }

  /**
   * The app's last hooks may close its client, while timers and queue workers still make calls. So
   * all work ends before the first of them, and only the hooks themselves may begin more.
   */
  beforeApplicationShutdown(): Promise<void> {
    const { unsettled } = this.context.runtime;
    unsettled.endPause();
    for (const instance of this.instances) {
      delayHook(instance, 'onApplicationShutdown', async (call) => {
        await unsettled.close();
        return unsettled.runWork(call, undefined);
      });
    }
    return this.drain();
  }

  async onApplicationShutdown(): Promise<void> {
    this.stopListening?.();
    await this.context.runtime.stop();
  }
}
