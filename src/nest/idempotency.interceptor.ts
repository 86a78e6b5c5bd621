import {
  Inject,
  Injectable,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
  type OnModuleDestroy,
} from '@nestjs/common';
import type { Observable } from 'rxjs';
import { IdempotentRoutes } from './idempotent-routes.js';

/** Applied by `@Idempotent()`. Exported so that a test can override it. */
@Injectable()
export class IdempotencyInterceptor implements NestInterceptor, OnModuleDestroy {
  constructor(@Inject(IdempotentRoutes) private readonly routes: IdempotentRoutes) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    return this.routes.of(context).intercept(context, next);
  }

  /** Nest destroys the controller's module before those it imports, which may close the client. */
  onModuleDestroy(): Promise<void> {
    return this.routes.context.engine.runtime.drain();
  }
}
