import { randomUUID } from 'node:crypto';

/** An order whose JSON has about this many bytes. */
export function order(bytes) {
  const head = { customer: 'cus_8f3a61c2', currency: 'EUR', amount: 4500, capture: true };
  const line = (at) => ({
    sku: `SKU-${100_000 + at * 7}`,
    title: `Cotton shirt, blue, model ${1000 + (at % 9000)}`,
    quantity: 1 + (at % 5),
    price: 12.5 + (at % 80),
    tags: ['summer', 'sale'],
  });
  const count = Math.round((bytes - JSON.stringify(head).length) / JSON.stringify(line(0)).length);
  return { ...head, lines: Array.from({ length: count }, (_, at) => line(at)) };
}

/** Flat strings, as a parser yields them: randomUUID() gives a rope of several times the size. */
export function newKeys(count) {
  return Array.from({ length: count }, () => Buffer.from(randomUUID()).toString());
}

/** Calls `step(index, lane)` for each index below `count`, on `concurrency` lanes. */
export async function inFlight(concurrency, count, step) {
  let next = 0;
  await Promise.all(
    Array.from({ length: concurrency }, async (_, lane) => {
      while (next < count) await step(next++, lane);
    }),
  );
}

export function checkRuns(who, runs, expected) {
  if (runs !== expected) throw new Error(`${who} ran the work ${runs} times, not ${expected}.`);
}
