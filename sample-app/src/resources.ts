// What the API sends and takes. The page imports these types too.

export interface Dish {
  id: string;
  name: string;
  priceCents: number;
}

export const CARDS = ['good', 'declined', 'fails-after-charge'] as const;
export type Card = (typeof CARDS)[number];

export interface OrderRequest {
  /** Quantities by dish id. */
  items: Record<string, number>;
  card?: Card;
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

export interface UnknownPayment {
  key: string;
  /** What the card processor knows of it. */
  charge: Charge | undefined;
}

export interface Setup {
  backend: 'memory' | 'Redis' | 'PostgreSQL';
  transactional: boolean;
}
