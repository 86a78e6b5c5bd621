import { expect } from '@jest/globals';
import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { startShop, type ShopSetup } from '../support/shop.js';

export const call = { scope: 'payout', key: 'p1' };
export const down = () => Promise.reject(new Error('down'));
export const never = () => new Promise<never>(() => undefined);

type Fault = (apply: () => Promise<any>, ...args: any[]) => Promise<any>;

/** An app whose way to its records can be tampered with, and a second app with a clear way. */
export async function start(options = {}, setup: ShopSetup = {}) {
  const records = new MemoryBackend();
  const faults: Partial<Record<keyof IdempotencyBackend, Fault>> = {};
  const answered: string[] = [];
  const methods = [
    'claim',
    'read',
    'renew',
    'append',
    'finish',
    'release',
    'takeOver',
    'resolve',
    'listLapsed',
  ];
  const backend: any = Object.fromEntries(
    methods.map((name) => [
      name,
      async (...args) => {
        const apply = () => records[name](...args);
        const answer = await (faults[name] ? faults[name](apply, ...args) : apply());
        answered.push(name);
        return answer;
      },
    ]),
  );
  // First, because Nest logs to the app that started last.
  const { service: other } = await startShop({ options: { backend: records } });
  const shop = await startShop({
    ...setup,
    options: { backend, storeTimeoutMs: 100, shutdownTimeoutMs: 0, ...options },
  });
  // The start-up's own calls.
  answered.length = 0;
  const stateIs = (state, ref = call) =>
    eventually(async () => expect((await other.inspect(ref))?.state).toBe(state));
  return { shop, service: shop.service, other, faults, answered, stateIs };
}

export const crash = (service) => service.run(call, down).catch(() => undefined);
