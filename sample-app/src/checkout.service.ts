import { Inject, Injectable } from '@nestjs/common';
import { Resumable, type Attempt } from 'nestjs-idempotency-keys';
import type { PoolClient } from 'pg';
import { CardProcessor, type Payment } from './card-processor.js';
import { CourierFirm } from './courier-firm.js';
import { Mishaps } from './mishaps.js';
import { OrderBook } from './order-book.js';
import type { Charge, Courier, Order, Server } from './resources.js';
import { TRANSACTIONAL } from './settings.js';

export interface Purchase {
  payment: Payment;
  courier: Courier;
  server: Server;
}

@Injectable()
export class CheckoutService {
  constructor(
    @Inject(CardProcessor) private readonly cards: CardProcessor,
    @Inject(OrderBook) private readonly orders: OrderBook,
    @Inject(CourierFirm) private readonly couriers: CourierFirm,
    @Inject(Mishaps) private readonly mishaps: Mishaps,
  ) {}

  /**
   * After a failure this runs again, for the customer's retry or else in the background.
   * A step that has finished then gives its saved result, so every effect must be inside a step.
   */
  @Resumable('checkout')
  async place(
    attempt: Attempt<PoolClient>,
    { payment, courier, server }: Purchase,
  ): Promise<Order> {
    // Safe to run again: the processor makes one charge for one key.
    const charge = await attempt.step('charge', ({ key }) => this.cards.charge(payment, key), {
      onUnknown: 'rerun',
    });
    this.mishaps.failOnce(server, charge);
    const order = await this.saveOrder(attempt, charge);
    // A second call would send a second rider. If this one fails, the order waits for an operator.
    await attempt.step('courier', () => this.couriers.book(order, courier));
    return order;
  }

  private saveOrder(attempt: Attempt<PoolClient>, charge: Charge): Promise<Order> {
    if (TRANSACTIONAL) {
      // The row and the step's result commit together, so this step is never in doubt.
      return attempt.step('order', ({ tx }) => this.orders.add(charge, tx), { transaction: true });
    }
    // Safe to run again: the book in memory keeps one order for one charge.
    return attempt.step('order', () => this.orders.add(charge), { onUnknown: 'rerun' });
  }
}
