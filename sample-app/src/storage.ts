import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { MemoryOrderBook, type OrderBook } from './order-book.js';
import type { Setup } from './resources.js';

/** Where the idempotency records and the orders live. */
export abstract class Storage {
  abstract readonly name: Setup['backend'];
  abstract readonly backend: IdempotencyBackend;
  abstract readonly orders: OrderBook;
}

export async function openStorage(): Promise<Storage> {
  return { name: 'memory', backend: new MemoryBackend(), orders: new MemoryOrderBook() };
}
