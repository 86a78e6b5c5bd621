import type { Server, ServerResponse } from 'node:http';
import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import { IdempotencyContext } from './idempotency.context.js';
import { delayHook } from './internals/hooks.js';
import { beforeUnheardSignal } from './sigterm.js';

/** Long enough for a busy client to send its next request, whose reply then tells it to leave. */
const LAST_KEEP_ALIVE_MS = 1000;

/**
 * Keeps the process alive until no record would be left unknown, and no longer. Nest's order is
 * `onModuleDestroy`, `beforeApplicationShutdown`, closing its servers, `onApplicationShutdown`.
 */
@Injectable()
export class Shutdown {
  private hasBegun = false;
  private stopListening: (() => void) | undefined;

  constructor(
    @Inject(IdempotencyContext) private readonly context: IdempotencyContext,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {}

  private get server(): Server | undefined {
    return this.adapterHost.httpAdapter?.getHttpServer() as Server | undefined;
  }

  /** Waits for the calls and recoveries that are under way. New calls are still served. */
  drain(): Promise<void> {
    if (!this.hasBegun) this.endKeepAlive();
    this.hasBegun = true;
    this.context.recovery.stop();
    return this.context.runtime.unsettled.drain();
  }

  onApplicationBootstrap(): void {
    if (this.context.runtime.backend.inProcess) return;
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
    const { discovery } = this;
    const { unsettled } = this.context.runtime;
    for (const { instance } of [...discovery.getControllers(), ...discovery.getProviders()]) {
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

  /** A server that closes waits for its connections, and one that is kept busy never ends. */
  private endKeepAlive(): void {
    const { server } = this;
    if (!server) return;
    server.keepAliveTimeout = LAST_KEEP_ALIVE_MS;
    server.prependListener('request', (_, response: ServerResponse) => {
      response.shouldKeepAlive = false;
    });
  }
}
