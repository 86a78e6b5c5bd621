import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  BadGatewayException,
  HttpException,
  HttpStatus,
  Injectable,
  UnprocessableEntityException,
} from '@nestjs/common';
import type { Card, Charge } from './resources.js';
import { CARD_DELAY_MS } from './settings.js';

export interface Payment extends Omit<Charge, 'id'> {
  card: Card;
}

/** Stands in for a payment provider. Like a real one, it makes one charge for one key. */
@Injectable()
export class CardProcessor {
  private readonly ledger = new Map<string, Charge>();

  async charge({ card, ...details }: Payment, key: string = randomUUID()): Promise<Charge> {
    await sleep(CARD_DELAY_MS);
    const earlier = this.find(key);
    if (earlier?.description === details.description) return earlier;
    if (earlier) throw new UnprocessableEntityException('This key has paid for another order.');

    if (card === 'declined') {
      const statusCode = HttpStatus.PAYMENT_REQUIRED;
      const body = { statusCode, error: 'Payment Required', message: 'The card was declined.' };
      throw new HttpException(body, statusCode);
    }
    const charge = { id: `ch_${randomBytes(4).toString('hex')}`, ...details };
    this.ledger.set(key, charge);
    if (card === 'fails-after-charge') {
      throw new BadGatewayException('The card processor did not answer.');
    }
    return charge;
  }

  find(key: string): Charge | undefined {
    return this.ledger.get(key);
  }

  list(): Charge[] {
    return [...this.ledger.values()];
  }
}
