import type { Pool, PoolClient } from 'pg';
import type { Charge, Order } from './resources.js';

export abstract class OrderBook {
  abstract add(charge: Charge, tx?: PoolClient): Promise<Order>;
  abstract list(): Promise<Order[]>;
}

function orderFor({ id: chargeId, description, amountCents }: Charge): Order {
  return { id: chargeId.replace('ch_', 'ord_'), description, amountCents, chargeId };
}

export class MemoryOrderBook implements OrderBook {
  private readonly byCharge = new Map<string, Order>();

  async add(charge: Charge): Promise<Order> {
    const order = orderFor(charge);
    this.byCharge.set(charge.id, order);
    return order;
  }

  async list(): Promise<Order[]> {
    return [...this.byCharge.values()];
  }
}

export class PostgresOrderBook implements OrderBook {
  constructor(private readonly pool: Pool) {}

  async createTable(): Promise<void> {
    await this.pool.query(`CREATE TABLE IF NOT EXISTS sample_orders (
      id text PRIMARY KEY,
      description text NOT NULL,
      amount_cents integer NOT NULL,
      charge_id text NOT NULL,
      placed_at timestamptz NOT NULL DEFAULT clock_timestamp()
    )`);
  }

  async add(charge: Charge, tx?: PoolClient): Promise<Order> {
    const order = orderFor(charge);
    await (tx ?? this.pool).query(
      'INSERT INTO sample_orders (id, description, amount_cents, charge_id) VALUES ($1, $2, $3, $4)',
      [order.id, order.description, order.amountCents, order.chargeId],
    );
    return order;
  }

  async list(): Promise<Order[]> {
    const { rows } = await this.pool.query<Order>(
      `SELECT id, description, amount_cents AS "amountCents", charge_id AS "chargeId"
       FROM sample_orders ORDER BY placed_at`,
    );
    return rows;
  }
}
