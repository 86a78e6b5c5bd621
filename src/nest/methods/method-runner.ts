import { Inject, Injectable } from '@nestjs/common';
import { IdempotencyContext } from '../idempotency.context.js';
import { IdempotencyService } from '../idempotency.service.js';
import { Shutdown } from '../shutdown.js';
import type { GuardedMethod } from './guarded-method.js';
import { Invocation, type InvocationHost } from './invocation.js';

/** Where an instance has its app's `MethodRunner`. Nest shows this text if the module is missing. */
export const RUNNER = Symbol('IdempotencyModule.forRoot(), which @IdempotentMethod() needs');

/** Makes the calls of one app's `@IdempotentMethod()` methods. */
@Injectable()
export class MethodRunner implements InvocationHost {
  isClosed = false;

  constructor(
    @Inject(IdempotencyContext) readonly context: IdempotencyContext,
    @Inject(IdempotencyService) readonly service: IdempotencyService,
    @Inject(Shutdown) private readonly shutdown: Shutdown,
  ) {}

  call(method: GuardedMethod, instance: object, args: unknown[]): Promise<unknown> {
    return new Invocation(this, method, instance, args).result();
  }

  /** Held calls end here, because libraries wait for them in the hooks that follow. */
  async onModuleDestroy(): Promise<void> {
    await this.shutdown.drain();
    this.isClosed = true;
  }
}
