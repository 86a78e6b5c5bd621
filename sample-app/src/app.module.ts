import { Module, type DynamicModule } from '@nestjs/common';
import { IdempotencyModule } from 'nestjs-idempotency-keys';
import { IdempotencyConsoleModule } from 'nestjs-idempotency-keys/console';
import { CardProcessor } from './card-processor.js';
import { CheckoutService } from './checkout.service.js';
import { CourierFirm } from './courier-firm.js';
import { LocalGuard } from './local.guard.js';
import { Mishaps } from './mishaps.js';
import { OperatorController } from './operator.controller.js';
import { OrderBook } from './order-book.js';
import { OrdersController } from './orders.controller.js';
import { PageController } from './page.controller.js';
import { RECOVERY_INTERVAL_MS } from './settings.js';
import { Storage } from './storage.js';

@Module({
  imports: [IdempotencyConsoleModule.forRoot({ path: 'console', guards: [LocalGuard] })],
  controllers: [OrdersController, OperatorController, PageController],
  providers: [CheckoutService, CardProcessor, CourierFirm, Mishaps],
})
export class AppModule {
  static on(storage: Storage): DynamicModule {
    return {
      module: AppModule,
      imports: [
        IdempotencyModule.forRoot({
          backend: storage.backend,
          recoveryIntervalMs: RECOVERY_INTERVAL_MS,
        }),
      ],
      providers: [
        { provide: Storage, useValue: storage },
        { provide: OrderBook, useValue: storage.orders },
      ],
    };
  }
}
