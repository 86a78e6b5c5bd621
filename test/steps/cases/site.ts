import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import type { RowPlace } from '../../faults/app-rows.js';
import type { AppSettings, Effect, Question, Reply } from './checkout-app.js';

export type Answerer = (question: Question) => Promise<Reply>;

/** A replica to which something is going to happen. */
export interface Victim {
  url: string;
  kill(): Promise<void>;
  pause(): void;
  wake(): void;
}

/** One empty store, and what differs between backends in running replicas on it. */
export interface Site {
  /** A backend with a client of its own. */
  connect(): Promise<IdempotencyBackend>;
  startVictim(settings: AppSettings, answer: Answerer): Promise<Victim>;
  /** Where there are transactions: the app's table, and the rows committed there for a cart. */
  database?: { table: RowPlace; rowsOf(cart: string): Promise<Effect[]> };
  /** Moves the store's clock, where that is possible. */
  advance?(ms: number): void;
  close(): Promise<void>;
}
