import { Controller, Get, HttpCode, Inject, NotFoundException, Param, Post } from '@nestjs/common';
import { IdempotencyService, type RecordReport } from 'nestjs-idempotency-keys';
import { CardProcessor } from './card-processor.js';
import { CourierFirm } from './courier-firm.js';
import type { Order, StuckCheckout } from './resources.js';

/** Settles the steps that cannot settle themselves. A real app puts this behind an admin guard. */
@Controller('operator/checkouts')
export class OperatorController {
  constructor(
    @Inject(IdempotencyService) private readonly idempotency: IdempotencyService,
    @Inject(CardProcessor) private readonly cards: CardProcessor,
    @Inject(CourierFirm) private readonly couriers: CourierFirm,
  ) {}

  @Get()
  async list(): Promise<StuckCheckout[]> {
    // The first 100 records. A real app follows the `cursor` that comes with them.
    const { records } = await this.idempotency.listUnknown();
    return records.flatMap((record) => this.examine(record) ?? []);
  }

  /** Settles one step. The next retry, or else the background, does the rest of the checkout. */
  @Post(':key/resolve')
  @HttpCode(204)
  async resolve(@Param('key') key: string): Promise<void> {
    // Nobody signs in to this app, so all requests share the empty scope.
    const record = await this.idempotency.inspect({ kind: 'http', scope: '', key });
    const stuck = record && this.examine(record);
    if (!stuck) throw new NotFoundException('No checkout with this key waits for an operator.');
    const { step, found } = stuck;
    await this.idempotency.resolve(record, found ? { step, value: found } : { step, free: true });
  }

  private examine(record: RecordReport): StuckCheckout | undefined {
    const step = record.steps?.find(({ state }) => state === 'in-doubt');
    // A record that waits for 'recovery' is listed too, but will finish by itself.
    if (!step || record.waitsFor !== 'operator') return undefined;
    const { key, error } = record;
    return { key, step: step.name, error, found: this.askProvider(record, step.name) };
  }

  private askProvider(record: RecordReport, step: string): StuckCheckout['found'] {
    // A charge needs a person only after 23 hours, when a processor may have forgotten its key.
    if (step === 'charge') return this.cards.find(record.deriveKey('charge'));
    const order = record.steps?.find(({ name }) => name === 'order')?.value as Order | undefined;
    return order && this.couriers.phoneAbout(order);
  }
}
