import { Body, Controller, Get, Inject, Post } from '@nestjs/common';
import { CurrentAttempt, Idempotent, type Attempt } from 'nestjs-idempotency-keys';
import type { PoolClient } from 'pg';
import { CardProcessor, type Payment } from './card-processor.js';
import { MENU } from './menu.js';
import { OrderBook } from './order-book.js';
import { PaymentPipe } from './payment.pipe.js';
import type { Charge, Dish, Order } from './resources.js';
import { TRANSACTIONAL } from './settings.js';

@Controller()
export class OrdersController {
  constructor(
    @Inject(CardProcessor) private readonly cards: CardProcessor,
    @Inject(OrderBook) private readonly orders: OrderBook,
  ) {}

  @Post('orders')
  @Idempotent({ transaction: TRANSACTIONAL })
  async placeOrder(
    @Body(PaymentPipe) payment: Payment,
    @CurrentAttempt() attempt: Attempt<PoolClient>,
  ): Promise<Order> {
    const charge = await this.cards.charge(payment, attempt.deriveKey('charge'));
    return this.orders.add(charge, TRANSACTIONAL ? attempt.tx : undefined);
  }

  /** The same without protection, to show the double charge. */
  @Post('unprotected/orders')
  async placeUnprotectedOrder(@Body(PaymentPipe) payment: Payment): Promise<Order> {
    return this.orders.add(await this.cards.charge(payment));
  }

  @Get('menu')
  listDishes(): readonly Dish[] {
    return MENU;
  }

  @Get('orders')
  listOrders(): Promise<Order[]> {
    return this.orders.list();
  }

  @Get('charges')
  listCharges(): Charge[] {
    return this.cards.list();
  }
}
