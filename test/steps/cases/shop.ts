import { afterEach, beforeEach, expect } from '@jest/globals';
import { IdempotencyService, type RecordReport } from 'nestjs-idempotency-keys';
import { send, type Answer } from '../../support/client.js';
import { eventually } from '../../support/eventually.js';
import { startCheckoutApp, type AppSettings, type Cart, type Point } from './checkout-app.js';
import { Providers, tally } from './providers.js';
import type { Answerer, Site } from './site.js';

/** For tests that wait for a lease to run out. An app may stall for two thirds of it. */
export const SHORT_LEASE = { leaseMs: 1500 };
export const EACH_ONCE = { order: 1, charge: 1, courier: 1, receipt: 1 };
export const IN_PROGRESS = '409 IN_PROGRESS';
export const UNKNOWN = '409 OUTCOME_UNKNOWN';

export const gist = ({ status, code }: Answer) => (code ? `${status} ${code}` : `${status}`);

export interface Purchase extends Providers {
  body: Cart;
}

export type Shop = ReturnType<typeof useShop>;
export type Replica = Awaited<ReturnType<Shop['start']>>;
type Client = ReturnType<typeof clientOf>;

/** The body of a checkout's 201. */
export function confirmationOf({ body: { id } }: Purchase) {
  return { order: `order of ${id}`, charge: `charge of ${id}`, courier: `courier of ${id}` };
}

export function stepsOf({ steps = [] }: RecordReport) {
  return Object.fromEntries(steps.map(({ name, state }) => [name, state]));
}

function clientOf(url: string) {
  const pay = ({ body }: Purchase, route = 'checkout') =>
    send(`${url}/${route}`, { key: body.id, body });
  const payWhile = (purchase: Purchase, ...refusals: string[]) =>
    eventually(async () => {
      const answer = await pay(purchase);
      expect(refusals).not.toContain(gist(answer));
      return answer;
    });
  return {
    pay,
    /** Retries until nobody holds the key. */
    payOnceFree: (purchase: Purchase) => payWhile(purchase, IN_PROGRESS),
    /** Retries as a client should: for as long as it gets a 409. */
    payUntilFinal: (purchase: Purchase) => payWhile(purchase, IN_PROGRESS, UNKNOWN),
  };
}

async function listAll(service: IdempotencyService) {
  const records: RecordReport[] = [];
  let cursor: string | undefined;
  do {
    const page = await service.listUnknown({ cursor });
    records.push(...page.records);
    cursor = page.cursor;
  } while (cursor);
  return records;
}

/** Gives each test an empty store, and ends the replicas that it has started. */
export function useShop(openSite: () => Promise<Site>) {
  let site: Site;
  let replicas = 0;
  const purchases = new Map<string, Purchase>();
  const closers: (() => Promise<void>)[] = [];

  beforeEach(async () => void (site = await openSite()));
  afterEach(async () => {
    await Promise.all(closers.splice(0).map((close) => close()));
    await site.close();
    purchases.clear();
  });

  const withTable = (settings: AppSettings) => ({ ...settings, table: site.database?.table });
  const answererFor =
    (replica: string): Answerer =>
    (question) =>
      purchases.get(question.cart)!.answer(replica, question);

  function newPurchase(id = 'cart', cart: Omit<Cart, 'id'> = {}): Purchase {
    const purchase = Object.assign(new Providers(id), { body: { id, ...cart } });
    purchases.set(id, purchase);
    return purchase;
  }

  return {
    newPurchase,
    advance: (ms: number) => site.advance?.(ms),

    /** Starts a replica in the test's own process. */
    async start(settings: AppSettings = {}) {
      const name = `replica ${++replicas}`;
      const backend = await site.connect();
      const app = await startCheckoutApp(backend, withTable(settings), answererFor(name));
      const service = app.get(IdempotencyService);
      let closing: Promise<void> | undefined;
      const stop = () => {
        app.getHttpServer().closeAllConnections();
        return (closing ??= app.close());
      };
      closers.push(stop);
      return {
        name,
        service,
        stop,
        listed: () => listAll(service),
        inspect: ({ body }: Purchase) => service.inspect({ kind: 'http', scope: '', key: body.id }),
        ...clientOf(await app.getUrl()),
      };
    },

    /** Starts a replica that can be killed or paused. Its name is `victim`. */
    async startVictim(settings: AppSettings = {}) {
      const all = withTable({ ...SHORT_LEASE, ...settings });
      const victim = await site.startVictim(all, answererFor('victim'));
      return { ...victim, ...clientOf(victim.url) };
    },

    /** What has really happened: committed rows, and what the providers did. */
    async effectsOf({ body, effects }: Purchase) {
      const atProviders = effects.map(({ effect }) => effect);
      if (!site.database) return tally(atProviders);
      const others = atProviders.filter((effect) => effect !== 'order' && effect !== 'undo');
      return tally([...(await site.database.rowsOf(body.id)), ...others]);
    },
  };
}

/** Sends the purchase's request, and resolves once it is held at the point. */
export async function runUpTo(point: Point, client: Client, purchase: Purchase, route?: string) {
  const { reached, release } = purchase.holdAt(point);
  const reply = client.pay(purchase, route);
  const early = reply.then((answer) => {
    throw new Error(`The reply ${gist(answer)} came before the point "${point}".`);
  });
  await Promise.race([reached, early]);
  return { reply, release };
}
