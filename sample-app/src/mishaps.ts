import { Injectable, InternalServerErrorException } from '@nestjs/common';
import type { Charge, Server } from './resources.js';

/** Plays a fault of the server itself, between two steps. A real app leaves this out. */
@Injectable()
export class Mishaps {
  private readonly failed = new Set<string>();

  failOnce(server: Server, charge: Charge): void {
    if (server === 'good' || this.failed.has(charge.id)) return;
    this.failed.add(charge.id);
    throw new InternalServerErrorException('The server failed in the middle of the checkout.');
  }
}
