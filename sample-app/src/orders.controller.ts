import { Body, Controller, Get, Inject, Post } from '@nestjs/common';
import { CurrentAttempt, Idempotent, type Attempt } from 'nestjs-idempotency-keys';
import type { PoolClient } from 'pg';
import { CardProcessor } from './card-processor.js';
import { CheckoutService, type Purchase } from './checkout.service.js';
import { CourierFirm } from './courier-firm.js';
import { MENU } from './menu.js';
import { Mishaps } from './mishaps.js';
import { OrderBook } from './order-book.js';
import { PurchasePipe } from './purchase.pipe.js';
import type { Booking, Charge, Dish, Order } from './resources.js';

@Controller()
export class OrdersController {
  constructor(
    @Inject(CheckoutService) private readonly checkout: CheckoutService,
    @Inject(CardProcessor) private readonly cards: CardProcessor,
    @Inject(OrderBook) private readonly orders: OrderBook,
    @Inject(CourierFirm) private readonly couriers: CourierFirm,
    @Inject(Mishaps) private readonly mishaps: Mishaps,
  ) {}

  @Post('orders')
  @Idempotent({ steps: true })
  placeOrder(
    @Body(PurchasePipe) purchase: Purchase,
    @CurrentAttempt() attempt: Attempt<PoolClient>,
  ): Promise<Order> {
    return this.checkout.place(attempt, purchase);
  }

  /** The same work without protection, to show the double charge. */
  @Post('unprotected/orders')
  async placeUnprotectedOrder(
    @Body(PurchasePipe) { payment, courier, server }: Purchase,
  ): Promise<Order> {
    const charge = await this.cards.charge(payment);
    this.mishaps.failOnce(server, charge);
    const order = await this.orders.add(charge);
    await this.couriers.book(order, courier);
    return order;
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

  @Get('bookings')
  listBookings(): Booking[] {
    return this.couriers.list();
  }
}
