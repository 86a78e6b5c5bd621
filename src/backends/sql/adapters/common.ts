import type { Driver } from '../driver.js';
import type { Opener } from '../own-pool.js';

// The adapters' types describe only what is called, so that an app needs just the library that it uses.

/** By the library's pool, so that all backends on one library share their connections and slots. */
const OWN_POOLS = new WeakMap<object, unknown>();

export function ownPoolBeside<Client, Pool>(
  libraryPool: object,
  driver: Driver<Client, Pool>,
  opener: Opener<Client>,
): Pool {
  if (!OWN_POOLS.has(libraryPool)) OWN_POOLS.set(libraryPool, driver.poolOf(opener));
  return OWN_POOLS.get(libraryPool) as Pool;
}

/** Without this, a missing injection would show only as a 503 for the first transaction. */
export function checkUsage(usage: string, isUsable: boolean): void {
  if (isUsable) return;
  throw new TypeError(`${usage}: an argument is missing or wrong. Is each injected and awaited?`);
}

export function checkDriver(usage: string, wanted: string, found: unknown): void {
  if (found === wanted) return;
  throw new TypeError(
    `${usage} needs a library that runs on '${wanted}', but this one runs on '${String(found)}'. Import the adapter from the entry point of your database.`,
  );
}
