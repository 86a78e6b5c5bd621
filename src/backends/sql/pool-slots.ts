import { Slots } from '../shared/slots.js';

/** Backends whose transactions come from one pool share its connections, and so its slots. */
const SLOTS = new WeakMap<object, Slots>();

/** One connection of `pool` stays free for claims and renewals, and the library's pool may be smaller. */
export function slotsFor<Pool extends object>(
  pool: Pool,
  libraryPool: Pool | undefined,
  sizeOf: (pool: Pool) => number,
): Slots {
  const source = libraryPool ?? pool;
  if (!SLOTS.has(source)) SLOTS.set(source, new Slots(Math.min(sizeOf(pool) - 1, sizeOf(source))));
  return SLOTS.get(source)!;
}
