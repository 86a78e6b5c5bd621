import { eventually } from '../test/support/eventually.js';
import type { AppProcess } from './app-process.js';
import type { Clients } from './clients.js';
import { STEP_LIMIT_MS } from './handover.js';
import type { Stage } from './stage.js';

/**
 * The moment that the owner check and the durable start exist for. An owner is cut off from the
 * backend during its charge, and the background takes over and books the courier. The old owner
 * comes back and tries to start that step too. Then the new one is killed before it hears of its
 * booking, so only the start that it wrote keeps a third attempt from booking again.
 *
 * The old owner is cut off and not paused, because this takes as long as the machine needs, and a
 * long pause could make one of its other checkouts repeat a `lookup` step.
 */
export async function handOverSteps(
  name: string,
  owner: AppProcess,
  { survivor, providers }: Stage,
  clients: Clients,
): Promise<void> {
  let tries = 0;
  // The backend may still be recovering from the last fault. Each try takes a new key.
  const { key, request, charge } = await eventually(async () => {
    const payment = clients.open(`${name}-${tries++}`, { workMs: 0, declined: false });
    const held = providers.hold(payment.key, 'charge');
    const request = clients.send(payment, owner);
    const charge = await Promise.race([held, request]);
    if (charge?.caller === owner) return { key: payment.key, request, charge };
    void held.then((late) => late.answer());
    throw new Error(`${name} was refused for ${STEP_LIMIT_MS} ms.`);
  }, STEP_LIMIT_MS);

  // The heir will be killed, so the app that must live through the run is kept from taking over.
  const cutOff = [owner, survivor];
  for (const app of cutOff) app.cutOff(true);
  const courier = await providers.hold(key, 'courier');
  for (const app of cutOff) app.cutOff(false);
  charge.answer();
  await request;
  // On a busy machine the lease can run out, and the survivor take over, before it is cut off.
  if (courier.caller === survivor) courier.answer();
  else await courier.caller.kill();
}
