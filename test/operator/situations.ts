import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import type { IdempotencyModuleOptions } from 'nestjs-idempotency-keys';
import { idOf } from '../../src/core/format/identity.js';
import { standaloneOperator } from '../../src/core/operator/standalone.js';
import { openStore, type Store } from '../faults/stores.js';
import { bundleInto } from '../support/bundle.js';
import { send } from '../support/client.js';
import { eventually } from '../support/eventually.js';

export interface ShopSetup {
  store: Store;
  options: IdempotencyModuleOptions;
  ledger: string;
}

/** What a provider was asked to do. */
export interface Effect {
  name: string;
  key: string;
  derivedKey: string;
}

export type Situations = Awaited<ReturnType<typeof makeSituations>>;

const USER = 'ada';
const HANG = { 'x-hang': 'yes' };

async function startShop(script: string, setup: ShopSetup) {
  const child = fork(script, [JSON.stringify(setup)], { execArgv: [] });
  const url = await new Promise<string>((ready, failed) => {
    child.once('message', ready);
    child.once('exit', (code) => failed(new Error(`The shop ended with ${code}.`)));
  });
  const post = (path: string, key: string, headers = {}) =>
    send(url + path, { key, body: { amount: 45 }, headers: { 'x-user': USER, ...headers } });
  return { child, post };
}

const kill = async (child: ChildProcess) => child.kill('SIGKILL') && once(child, 'exit');

/**
 * Leaves in the store what an operator is paged for: 202 unknown records and a wrong reply. One
 * shop is killed for it, and another stays to answer retries until `stop`.
 */
export async function makeSituations(store: Store, options: IdempotencyModuleOptions = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'idempotency-situations-'));
  const ledger = join(folder, 'ledger');
  writeFileSync(ledger, '');
  const script = bundleInto(folder, 'test/operator/situations-process.ts');
  const [doomed, shop] = await Promise.all([
    startShop(script, { store, ledger, options: { ...options, leaseMs: 1500 } }),
    startShop(script, { store, ledger, options }),
  ]);
  const { backend, close } = await openStore(store);
  const { encryptionKeys = [] } = options;
  const operator = standaloneOperator(backend, console, { encryptionKeys });

  function call(path: string, key: string) {
    const identity = { kind: 'http', operation: '', scope: USER, key } as const;
    const effects = () =>
      readFileSync(ledger, 'utf8')
        .split('\n')
        .slice(0, -1)
        .map((line): Effect => JSON.parse(line))
        .filter((effect) => effect.key === key);
    return {
      id: idOf(identity),
      scope: USER,
      key,
      handler: `POST ${path}`,
      effects,
      /** The client's request, to the shop that is alive. */
      retry: () => shop.post(path, key),
      /** Resolves once the provider has been called. The handler then waits for ever. */
      async hangIn(where: typeof shop) {
        where.post(path, key, HANG).catch(() => undefined);
        await eventually(() => expect(effects()).not.toEqual([]));
      },
    };
  }

  const crashed = call('/payments', 'pay-1');
  const stepInDoubt = call('/checkout', 'cart-1');
  const crowd = Array.from({ length: 200 }, (_, at) => call('/payouts', `payout-${at}`));
  const wrongReply = call('/refunds', 'refund-1');

  await shop.post('/checkout', stepInDoubt.key, { 'x-fail': 'yes' });
  await wrongReply.retry();
  for (const { key } of crowd) doomed.post('/payouts', key, HANG).catch(() => undefined);
  await eventually(() => expect(readFileSync(ledger, 'utf8').match(/"payout"/g)).toHaveLength(200));
  await crashed.hangIn(doomed);
  // A handler does not wait for its note past its lease, which here is short.
  await eventually(async () =>
    expect(await operator.inspect({ id: crashed.id })).toHaveProperty('note'),
  );
  await kill(doomed.child);
  await eventually(async () => expect((await operator.stats()).unknown).toBe(202));

  return {
    /** A plain handler that noted `{ order: 7 }`, made the effect `charge`, and was killed. */
    crashed,
    /** Its step `order` is done, `charge` threw after its effect, and `receipt` has not begun. */
    stepInDoubt,
    /** 200 plain handlers of one route, killed after the effect `payout`. */
    crowd,
    /** It saved `201 { refunded: 4500 }`. */
    wrongReply,
    /** Outside both shops, on the same store. */
    operator,
    backend,
    /** Starts a payment whose owner stays alive. */
    async startRunning(key: string) {
      const running = call('/payments', key);
      await running.hangIn(shop);
      return running;
    },
    async stop() {
      await kill(shop.child);
      await close();
      rmSync(folder, { recursive: true });
    },
  };
}
