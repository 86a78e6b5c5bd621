import { Slots } from '../shared/slots.js';
import type { TransactionAdapter } from './transaction-adapter.js';

/** Backends whose transactions come from one pool share its connections, and so its slots. */
const SLOTS = new WeakMap<object, Slots>();

/** One connection of `pool` stays free for claims and renewals, and the library's pool may be smaller. */
export function slotsFor<Pool extends object>(
  pool: Pool,
  adapter: TransactionAdapter<unknown, unknown, Pool> | undefined,
  sizeOf: (pool: Pool) => number,
): Slots {
  const source = adapter?.driverPool?.() ?? pool;
  if (!SLOTS.has(source)) SLOTS.set(source, new Slots(Math.min(sizeOf(pool) - 1, sizeOf(source))));
  return SLOTS.get(source)!;
}
