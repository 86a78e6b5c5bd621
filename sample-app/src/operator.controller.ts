import { Controller, Get, HttpCode, Inject, NotFoundException, Param, Post } from '@nestjs/common';
import { IdempotencyService, type RecordReport } from 'nestjs-idempotency-keys';
import { CardProcessor } from './card-processor.js';
import { OrderBook } from './order-book.js';
import type { Charge, UnknownPayment } from './resources.js';

/** Settles payments whose outcome nobody knows. A real app puts this behind an admin guard. */
@Controller('operator/payments')
export class OperatorController {
  constructor(
    @Inject(IdempotencyService) private readonly idempotency: IdempotencyService,
    @Inject(CardProcessor) private readonly cards: CardProcessor,
    @Inject(OrderBook) private readonly orders: OrderBook,
  ) {}

  @Get()
  async listUnknown(): Promise<UnknownPayment[]> {
    const { records } = await this.idempotency.listUnknown();
    return records
      .filter(({ route }) => route === 'POST /orders')
      .map((record) => ({ key: record.key, charge: this.chargeOf(record) }));
  }

  @Post(':key/resolve')
  @HttpCode(204)
  async resolve(@Param('key') key: string): Promise<void> {
    // Nobody signs in to this app, so all requests share the empty scope.
    const record = await this.idempotency.inspect({ kind: 'http', scope: '', key });
    if (record?.state !== 'unknown' && record?.state !== 'rolled-back') {
      throw new NotFoundException('No payment with this key has an unknown outcome.');
    }
    const charge = this.chargeOf(record);
    if (!charge) return this.idempotency.resolve(record, { free: true });

    // Operators double-click too.
    const call = { scope: 'order-for-charge', key: charge.id };
    const order = await this.idempotency.run(call, () => this.orders.add(charge));
    await this.idempotency.resolve(record, { status: 201, body: order });
  }

  private chargeOf(record: RecordReport): Charge | undefined {
    return this.cards.find(record.deriveKey('charge'));
  }
}
