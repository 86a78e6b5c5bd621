// What the API sends and takes. The page imports these types too.

export interface Dish {
  id: string;
  name: string;
  priceCents: number;
}

export const CARDS = ['good', 'declined', 'fails-after-charge'] as const;
export type Card = (typeof CARDS)[number];

export const COURIERS = ['good', 'silent'] as const;
export type Courier = (typeof COURIERS)[number];

export const SERVERS = ['good', 'fails-midway'] as const;
export type Server = (typeof SERVERS)[number];

export interface OrderRequest {
  /** Quantities by dish id. */
  items: Record<string, number>;
  card?: Card;
  courier?: Courier;
  server?: Server;
  /** Any text, to recognise the charge in the ledger. */
  reference?: string;
}

export interface Charge {
  id: string;
  amountCents: number;
  description: string;
  reference: string | undefined;
}

export interface Order {
  id: string;
  description: string;
  amountCents: number;
  chargeId: string;
}

export interface Booking {
  id: string;
  orderId: string;
}

/** A checkout that waits for an operator. */
export interface StuckCheckout {
  key: string;
  /** The step that may or may not have had its effect. */
  step: string;
  error: string | undefined;
  /** What the provider has of that step. */
  found: Charge | Booking | undefined;
}

export interface Setup {
  backend: 'memory' | 'Redis' | 'PostgreSQL' | 'MySQL' | 'MongoDB' | 'SQLite';
}
