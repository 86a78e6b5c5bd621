import { eventually } from '../test/support/eventually.js';
import type { AppProcess } from './app-process.js';
import type { Clients, Payment } from './clients.js';
import { OperatorApi } from './operator.js';
import type { Mishap } from './protocol.js';

const KEYS = 4;
export const STEP_LIMIT_MS = 60_000;

/**
 * The moment that the owner check exists for, which chance seldom brings about: a paused owner
 * wakes while its key is running under a new one. Each step waits for the one before it, so it
 * happens on a machine of any speed.
 *
 * In a transaction the old owner has written its row, and a retry takes over by itself. Otherwise
 * the old owner has charged nothing and is about to say so, and the operator frees the key.
 */
export async function handOver(
  name: string,
  [sleeper, heir, bystander]: readonly [AppProcess, AppProcess, AppProcess],
  clients: Clients,
  transaction: boolean,
): Promise<void> {
  const payments = Array.from({ length: KEYS }, (_, at) =>
    clients.open(`${name}-${at}`, { workMs: 0, declined: false }),
  );
  const forEachKey = <T>(step: (payment: Payment) => Promise<T>): Promise<T[]> =>
    Promise.all(payments.map((payment) => eventually(() => step(payment), STEP_LIMIT_MS)));

  /** Gets every key's handler running in `app`. Resolves to a function that lets them end. */
  async function holdIn(app: AppProcess, mishap: Mishap): Promise<() => Promise<unknown>> {
    const held = await forEachKey(async (payment) => {
      let ended = false;
      const request = clients.send(payment, app, mishap).then(() => (ended = true));
      await eventually(() => {
        if (!ended && !app.holding.has(payment.key)) throw new Error(`${payment.key} hangs.`);
      }, STEP_LIMIT_MS);
      if (ended) throw new Error(`${payment.key} was refused for ${STEP_LIMIT_MS} ms.`);
      return { request };
    });
    return () => {
      for (const { key } of payments) app.letGo(key);
      return Promise.all(held.map(({ request }) => request));
    };
  }

  const endOldOwners = await holdIn(sleeper, transaction ? 'hold' : 'hold-busy');
  sleeper.pause();
  if (!transaction) {
    const api = new OperatorApi(bystander);
    await forEachKey(async ({ key }) => {
      const [record] = await api.inspect([key]);
      if (record!.state !== 'absent') await api.resolve({ key, revision: record!.revision! });
    });
  }
  const endNewOwners = await holdIn(heir, 'hold');
  sleeper.wake();
  await endOldOwners();
  await forEachKey((payment) => clients.send(payment, bystander));
  await endNewOwners();
  await forEachKey((payment) => clients.retry(payment, 0, transaction ? Infinity : 1));
}
