import { randomBytes } from 'node:crypto';
import { GatewayTimeoutException, Injectable } from '@nestjs/common';
import type { Booking, Courier, Order } from './resources.js';

/** Stands in for a provider that takes no idempotency key: every call sends a rider. */
@Injectable()
export class CourierFirm {
  private readonly bookings: Booking[] = [];

  async book(order: Order, courier: Courier): Promise<Booking> {
    const booking = { id: `bk_${randomBytes(4).toString('hex')}`, orderId: order.id };
    this.bookings.push(booking);
    if (courier === 'silent') throw new GatewayTimeoutException('The courier did not answer.');
    return booking;
  }

  /** Plays a person's phone call. If the firm had an API for this, it would be the step's `lookup`. */
  phoneAbout(order: Order): Booking | undefined {
    return this.bookings.find(({ orderId }) => orderId === order.id);
  }

  list(): Booking[] {
    return this.bookings;
  }
}
